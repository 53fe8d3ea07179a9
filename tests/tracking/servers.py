"""Servers on loopback: one that records what it is sent, and an imitation of Weights & Biases."""

import gzip
import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    target: str
    headers: Message
    body: bytes


class Server(ThreadingHTTPServer):
    """Answers with `answer(request)`, a status and JSON. As a proxy it answers too, and forwards nothing."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests = answer, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A sender that is killed hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        request = Request(self.path, self.headers, body)
        self.server.requests.append(request)
        status, content = self.server.answer(request)
        reply = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = do_CONNECT = respond  # noqa: N815

    def log_message(self, *_):
        pass


class FakeWandb:
    """The few calls that the real client makes to start, resume and feed a run."""

    def __init__(self):
        self.runs, self.files = {}, set()

    def __call__(self, request):
        if request.target.endswith("/graphql"):
            call = json.loads(request.body)
            return 200, {"data": self._graphql(call["query"], call.get("variables") or {}, request)}
        if request.target.endswith("/file_stream"):
            run, update = self.runs[request.target.split("/")[-2]], json.loads(request.body)
            for name, chunk in update.get("files", {}).items():
                self.files.add(name)
                if name == "wandb-history.jsonl":
                    run["history"] += map(json.loads, chunk["content"])
                elif name == "wandb-summary.json":
                    run["summary"] = json.loads(chunk["content"][-1])
            if update.get("complete"):
                run["exit_codes"].append(update["exitcode"])
        return 200, {}

    def _graphql(self, query, given, request):
        if "mutation UpsertBucket" in query:
            run_id = given.get("name") or given["id"]
            run = self.runs.setdefault(run_id, {"history": [], "summary": {}, "exit_codes": []})
            run |= {key: value for key, value in given.items() if value}
            project = {"id": "1", "name": run["project"], "entity": {"id": "1", "name": run["entity"]}}
            bucket = {"id": run_id, "name": run_id, "displayName": run.get("displayName"), "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "query RunResumeStatus" in query:
            return {"model": {"bucket": self._to_resume(given["name"])}}
        if "mutation CreateRunFiles" in query:
            self.files.update(given["files"])
            url = f"http://{request.headers['Host']}/upload"
            files = [{"name": name, "uploadUrl": url} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        return {}

    def _to_resume(self, run_id):
        if not (run := self.runs.get(run_id)):
            return None
        return {
            "id": run_id,
            "name": run_id,
            "config": run["config"],
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(run["history"]),
            "historyTail": json.dumps([json.dumps(row) for row in run["history"][-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }
