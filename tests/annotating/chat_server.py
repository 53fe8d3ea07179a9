"""A chat model of the test's own, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class ChatServer(ThreadingHTTPServer):
    """`answer` takes a request's body, and gives a reply's text, a whole choice, or (status, body)."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.calls, self.models, self.logprob = answer, [], ["tiny"], -0.25
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has timed out hangs up."""


def asked(body):
    return body["messages"][-1]["content"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        if isinstance(answer := self.server.answer(body), tuple):
            return self._send(*answer)
        if isinstance(answer, str):
            answer = {"message": {"content": answer}, "finish_reason": "stop"}
            if body.get("logprobs") and self.server.logprob:
                answer["logprobs"] = {"content": [{"logprob": self.server.logprob}] * 2}
        return self._send(200, {"choices": [answer]})

    def _send(self, status, body):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
