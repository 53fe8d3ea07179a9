"""`tunery server` in a process of its own, as an operator would run it."""

import io
import json
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import psutil

import tunery
from tests.services import eventually, free_port, status_of
from tunery.cli import app

TUNERY = [sys.executable, "-m", "tunery"]


class LiveServer:
    """Its log and its user's login are in `folder`, beside the home."""

    def __init__(self, folder, *flags, variables=None, home=None):
        self.folder, self.port = Path(folder), free_port()
        self.home, self.url = Path(home or self.folder / "home"), f"http://127.0.0.1:{self.port}"
        self.flags = ["--home", self.home, "--port", self.port, "--gpus", "none", *flags]
        own = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "AZURE_", "TUNERY_"))
        }
        self.user_variables = own | {
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }
        self.variables = (
            self.user_variables
            | {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}
            | (variables or {})
        )
        self.process = None

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        for worker in self.workers():
            with suppress(psutil.Error):
                worker.kill()

    def start(self, *, wait=True):
        with (self.folder / "stdout").open("ab") as out, (self.folder / "log").open("ab") as log:
            command = [*TUNERY, "server", *map(str, self.flags)]
            self.process = subprocess.Popen(command, env=self.variables, stdout=out, stderr=log)
        if wait:
            eventually(lambda: self.process.poll() is not None or status_of(f"{self.url}/healthz") == 200)
            assert self.process.poll() is None, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def key(self):
        return json.loads((self.folder / "config/tunery/login.json").read_text())["api_key"]

    def client(self, key=None):
        return tunery.Client(self.url, key or self.key, patience=120)

    def run(self, *words, stdin=None, **variables):
        """A command of the user who started the server. Gives its status, its JSON and its stderr."""
        command, environment = [*TUNERY, *map(str, words), "--json"], self.user_variables | variables
        done = subprocess.run(
            command,
            env=environment,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, json.loads(done.stdout), done.stderr

    def run_here(self, *words, stdin=None, **variables):
        """The same in this process, which has loaded its libraries already."""
        out, errors = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.user_variables | variables, clear=True),
            mock.patch.multiple(sys, argv=["tunery", *map(str, words), "--json"], stdin=io.StringIO(stdin)),
            chdir(self.folder),
            redirect_stdout(out),
            redirect_stderr(errors),
        ):
            try:
                app.main()
            except SystemExit as leaving:
                status = leaving.code
        return status, json.loads(out.getvalue()), errors.getvalue()

    def ok(self, *words, **options):
        status, answer, stderr = self.run_here(*words, **options)
        assert status == 0, stderr
        return answer

    def workers(self):
        found = []
        for file in self.home.glob("attempts/*/pid"):
            with suppress(OSError, ValueError, psutil.Error):
                if (
                    Path((worker := psutil.Process(int(file.read_text()))).cwd()).parent
                    == file.parent.resolve()
                ):
                    found.append(worker)
        return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
