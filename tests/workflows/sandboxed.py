"""Runs small shell scripts in the real sandboxes."""

import itertools
import os
import pickle
import secrets
import subprocess
import sys
from dataclasses import replace
from functools import cache

import psutil
import pytest

from tests.conftest import skip_outside_ci
from tests.services import ROOT
from tunery.backends.sandboxes import choosing
from tunery.backends.sandboxes.interface import Command, Enclosure, Mount
from tunery.storage.addresses import AddressGuard

MB, OUTPUT, IMAGE = 1 << 20, "/osmo/data/output", "example.invalid/image"
_CALLER = """
import pickle, sys
sandbox, command = pickle.load(sys.stdin.buffer)
for line in sandbox.start(command).lines():
    print(line, flush=True)
"""


class Bench:
    """Its commands are stopped when the test ends."""

    def __init__(self, sandbox, folder, *, is_enclosed):
        self.sandbox, self.folder, self.is_enclosed = sandbox, folder, is_enclosed
        self.started, self._numbers = [], itertools.count()
        # A time to sleep for, by which this test's processes are known.
        self.long = f"100.{secrets.randbelow(10**9):09}"

    def new_folder(self):
        (folder := self.folder / f"folder-{next(self._numbers)}").mkdir(mode=0o700)
        return folder

    def file(self, target, text, *, is_read_only=False):
        (source := self.new_folder() / "file").write_text(text)
        source.chmod(0o700)
        return Mount(source, target, is_read_only)

    def output(self):
        return Mount(self.new_folder(), OUTPUT)

    def command(self, script, *mounts, variables=None, **limits):
        words = ["sh", "-c", script] if isinstance(script, str) else script
        enclosure = Enclosure(512 * MB, 100, 64 * MB, (), self.new_folder() / "network", AddressGuard(()))
        enclosure = replace(enclosure, **limits) if self.is_enclosed else None
        return Command("a_task", IMAGE, words, variables or {}, mounts, self.new_folder(), (), enclosure)

    def start(self, *arguments, **options):
        """Gives it with its lines."""
        self.started.append(running := self.sandbox.start(self.command(*arguments, **options)))
        return running, running.lines()

    def run(self, *arguments, **options):
        running, lines = self.start(*arguments, **options)
        ending = running.wait(30)
        assert ending
        return ending, list(lines)

    def says(self, *arguments, **options):
        ending, lines = self.run(*arguments, **options)
        assert (ending.status, ending.overstep) == (0, None), lines
        return lines

    def from_another_process(self, *arguments, **options):
        caller = subprocess.Popen(
            [sys.executable, "-c", _CALLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        with caller.stdin:
            pickle.dump((self.sandbox, self.command(*arguments, **options)), caller.stdin)
        return caller

    def sleepers(self):
        processes = psutil.process_iter(["cmdline"])
        return [process for process in processes if process.info["cmdline"] == ["sleep", self.long]]


def python(code):
    return ["python3", "-I", "-S", "-u", "-c", code]


@cache
def _why_no_enclosure():
    return choosing.why_no_enclosure()


@pytest.fixture
def bench(request, tmp_path, monkeypatch):
    """Its parameter is a user's sandbox, or `isolated` or `unisolated` for a tenant's."""
    kind = request.param
    monkeypatch.setenv("PATH", f"{ROOT}/bubblewrap/bin{os.pathsep}{os.environ['PATH']}")
    if kind in ("bubblewrap", "isolated") and (reason := _why_no_enclosure()):
        skip_outside_ci(f"{reason} Run .ci/install-services.")
    is_enclosed = kind.endswith("isolated")
    sandbox = choosing.for_a_tenant(isolated=kind == "isolated") if is_enclosed else _for_a_user(kind)
    made = Bench(sandbox, tmp_path, is_enclosed=is_enclosed)
    yield made
    for running in made.started:
        running.stop(0)
        assert running.wait(30)


_for_a_user = cache(choosing.for_a_user)


def within(*kinds):
    return pytest.mark.parametrize("bench", kinds, indirect=True)
