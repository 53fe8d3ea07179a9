"""Stands in for `vllm`, which needs GPUs. Its ranks meet through the real torchrun, set only by variables."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
words = sys.argv[1:]
tell = ["--no-python", "sh", "-c", 'echo "rank $RANK of $WORLD_SIZE"']
subprocess.run([sys.executable, "-m", "torch.distributed.run", *tell], check=True)
print(json.dumps(words), flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, {})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        is_known = self.headers["Authorization"] == f"Bearer {os.environ['VLLM_API_KEY']}"
        self._answer(200 if is_known else 401, {"words": words})

    def _answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := json.dumps(content).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if "--headless" in words:
    threading.Event().wait()
HTTPServer((os.environ["POD_IP"], int(words[words.index("--port") + 1])), Handler).serve_forever()
