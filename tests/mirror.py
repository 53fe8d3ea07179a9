"""A small stand-in for the Hugging Face hub, which the real client talks to."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.runs import command

COMMIT, TOKEN = "c0ffee" + "0" * 34, "hf_test_token"


class Mirror(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.home, self.repositories, self.gated, self.downloads = home, {}, set(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()

    def add(self, name, folder=None, **files):
        """The name of a data set begins with datasets/."""
        found = {path.name: path.read_bytes() for path in Path(folder).iterdir()} if folder else {}
        self.repositories[name] = found | files

    def run(self, *words, **variables):
        """Runs the command with this hub and an empty cache of its own. Gives its status and its JSON."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(self.home)}
        done = command(*words, "--json", env=environment | variables, cwd=self.home.parent)
        assert "Traceback" not in done.stderr
        return done.returncode, json.loads(done.stdout)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        route = re.fullmatch(
            r"(/api)?/(?:models/)?((?:datasets/)?[^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path
        )
        is_api, name, verb, revision, file = route.groups()
        files = self.server.repositories.get(name)
        if files is None:
            return self._answer(404, error="RepoNotFound")
        if name in self.server.gated and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._answer(401, error="GatedRepo")
        if revision not in (None, "main", COMMIT):
            return self._answer(404, error="RevisionNotFound")
        if is_api and verb == "tree":
            entries = [{"type": "file", "path": one, "size": len(files[one]), "oid": "0"} for one in files]
            return self._answer(404, error="EntryNotFound") if file else self._answer(200, entries)
        if is_api:
            return self._answer(
                200, {"id": name, "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}
            )
        if file not in files:
            return self._answer(404)  # As some mirrors do, it does not say what is missing.
        if self.command == "GET":
            self.server.downloads.append(file)
        return self._answer(200, files[file])

    do_HEAD = do_GET  # noqa: N815

    def _answer(self, status, content=b"", error=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
