"""The control plane of tests/service on a real port. The test runs its jobs, in this process."""

import json
import threading
from contextlib import chdir, closing

import uvicorn

from tests.service.bench import Bench
from tests.services import eventually, free_port
from tunery import actions
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.registry import ACTIONS
from tunery.storage.files import visible_files


class Stage(Bench):
    def __init__(self, state):
        super().__init__(state)
        self.port = free_port()
        self.url, self.owner = f"http://127.0.0.1:{self.port}", self.org("acme")

    def start(self):
        options = {"lifespan": "off", "log_config": None, "loop": "asyncio", "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(uvicorn.Config(self.app, port=self.port, ws="none", **options))
        self._thread = threading.Thread(target=self._server.run)
        self._thread.start()
        eventually(lambda: self._server.started, pause=0.01)

    def close(self):
        self._server.should_exit = True
        self._thread.join()

    def serving(self):
        self.start()
        return closing(self)

    def dataset(self, name, records):
        content = "".join(json.dumps(record) + "\n" for record in records).encode()
        return self.owner.upload(content, f"{name}.jsonl")["id"]

    def worker(self):
        """Of the next job, once there is one."""
        (worker,) = eventually(self.schedule)
        return worker

    def work(self, settings=None):
        """Runs the next job's real action. `settings` may name a folder, as no tenant can."""
        worker = self.worker()
        job, output = self.owner.job(worker.job), worker.assignment["output"]
        folder, facts = self.state.settings.home.parent / job["id"], ACTIONS[job["action"]]
        folder.mkdir()
        paths = {name: self._laid_out(one, folder / name) for name, one in job["inputs"].items()}
        settings = ({"model": paths["model"]} if "model" in paths else {}) | (settings or {})
        spec = parsing.build(parsing.spec_class(job["action"]), job["spec"], settings)
        events, out = [], folder / "out" / (output or "")
        context = Context(out if facts.gives or facts.draws else None, listeners=[events.append])
        with chdir(folder):
            done = actions.run(job["action"], spec, Inputs(paths.get("data"), paths.get("eval")), context)
        result = done.model_dump(mode="json")
        worker.tell(*(event.model_dump(mode="json", exclude_none=True) for event in events))
        made = {name: path.read_bytes() for name, path in visible_files(folder / "out").items()}
        worker.end(
            "succeeded",
            files=worker.store({name: one for name, one in made.items() if "checkpoints/" not in name}),
            result=worker.store({"result": json.dumps(result).encode()})["result"],
            **{name: result[name] for name in ("metrics", "warnings", "spec") if name in result},
        )
        return job["id"]

    def folder_of(self, job_id):
        return self.state.settings.home.parent / job_id / "out"

    def _laid_out(self, asset_id, folder):
        if asset_id.startswith("job_"):
            return str(self.folder_of(asset_id))
        path = f"/{asset_id.partition('_')[0]}s/{asset_id}/files"
        (file,) = self.owner.get(path)["data"]
        folder.mkdir()
        (folder / file["path"]).write_bytes(self.owner.send("GET", f"{path}/{file['path']}").content)
        return str(folder / file["path"])
