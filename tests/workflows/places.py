"""Runs a workflow on this machine or on a server, behind one interface."""

import os
from collections import defaultdict
from itertools import count

import yaml

import tunery
from tests.conftest import skip_outside_ci
from tests.services import ROOT
from tunery.workflows import stores


def with_bubblewrap():
    if not (ROOT / "bubblewrap/bin/bwrap").exists():
        skip_outside_ci("needs bubblewrap; run .ci/install-services")
    return {"PATH": f"{ROOT}/bubblewrap/bin{os.pathsep}{os.environ['PATH']}"}


def shell(name, script, *after, **more):
    """A task that reads the outputs of `after`."""
    files = [{"path": "/tmp/entry.sh", "contents": script}, *more.pop("files", ())]
    inputs = [*({"task": one} for one in after), *more.pop("inputs", ())]
    task = {"name": name, "image": "shell", "command": ["sh", "-e", "/tmp/entry.sh"], "files": files}
    return task | ({"inputs": inputs} if inputs else {}) | more


def written(path, *tasks, **workflow):
    content = {"name": "trial"} | ({"tasks": list(tasks)} if tasks else {}) | workflow
    path.write_text(yaml.safe_dump({"workflow": content}, width=10_000, sort_keys=False))
    return path


class Run:
    """Collects the events."""

    def __init__(self, out):
        self.out, self.events, self.state = out, defaultdict(list), None

    def __call__(self, task, event):
        self.events[task].append(event)

    @property
    def statuses(self):
        return {task.name: task.status for task in self.state.tasks}

    def task(self, name):
        return next(task for task in self.state.tasks if task.name == name)

    def lines(self, task):
        return [event.message for event in self.events[task] if event.kind == "log"]

    def files(self, task):
        found = (path for path in (self.out / task).rglob("*") if path.is_file())
        return {path.relative_to(self.out / task).as_posix(): path.read_text() for path in found}


class _Place:
    def __init__(self, folder):
        self.folder, self._numbers = folder, count()

    def run(self, *tasks, datasets=None, **workflow):
        number = next(self._numbers)
        run = Run(self.folder / f"out-{number}")
        run.file = written(self.folder / f"workflow-{number}.yaml", *tasks, **workflow)
        return self.start(run, datasets)

    def succeed(self, *tasks, **options):
        run = self.run(*tasks, **options)
        assert run.state.status == "succeeded", (run.state.error, dict(run.events))
        return run


class Here(_Place):
    def __init__(self, folder, monkeypatch):
        super().__init__(folder)
        self._monkeypatch = monkeypatch
        own = {"XDG_DATA_HOME": str(folder / "data"), "XDG_CONFIG_HOME": str(folder / "config")}
        for name, value in (own | with_bubblewrap()).items():
            monkeypatch.setenv(name, value)

    def start(self, run, datasets=None):
        run.state = tunery.run_workflow(
            run.file, out=run.out, datasets=datasets, sandbox="bubblewrap", callbacks=[run]
        )
        return run

    retry = start

    def set_credential(self, name, **payload):
        stores.save_credential(name, payload)

    def use(self, minio):
        for name, value in minio.variables.items():
            self._monkeypatch.setenv(name, value)


class OnAServer(_Place):
    def __init__(self, folder, client):
        super().__init__(folder)
        self.client = client

    def submit(self, *tasks, **workflow):
        return self.client.workflows.submit(written(self.folder / "workflow.yaml", *tasks, **workflow))

    def start(self, run, datasets=None):
        return self.follow(run, self.client.workflows.submit(run.file, datasets=datasets))

    def retry(self, run):
        run.events.clear()
        return self.follow(run, self.client.workflows.retry(run.state.id))

    def follow(self, run, state):
        run.state = self.client.workflows.wait(state.id, callbacks=[run], timeout=240)
        if any(task.status == "succeeded" and self.client.jobs.files(task.job) for task in run.state.tasks):
            self.client.workflows.download(state.id, run.out)
        return run

    def set_credential(self, name, **payload):
        self.client.credentials.save(name, "generic", payload=payload)

    def use(self, minio):
        self.client.credentials.save("bucket", "s3", **minio.credential)
