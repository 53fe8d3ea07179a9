"""Processes that stay for many runs, each of which they join as if a user's torchrun had started them."""

import os
import pickle
import sys
import traceback
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import Popen
from unittest import mock

from tests.services import free_port

_MOST, _PATIENCE_SECONDS = 4, 180


class Members:
    def __init__(self):
        self._lines, theirs = zip(*(Pipe() for _ in range(_MOST)), strict=True)
        numbers = [line.fileno() for line in theirs]
        words = [sys.executable, "-m", __name__, *map(str, numbers)]
        self._process = Popen(words, pass_fds=numbers, cwd=Path(__file__).parents[2])
        for line in theirs:
            line.close()

    def run(self, size, action, *arguments, apart=False, **options):
        """Each member's outcome and events. Members that are `apart` act as nodes with no disk in common."""
        port = free_port()
        for rank, line in enumerate(self._lines[:size]):
            here = {"LOCAL_RANK": 0 if apart else rank, "LOCAL_WORLD_SIZE": 1 if apart else size}
            place = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port} | here
            line.send((place, apart, action, arguments, options))
        answers = []
        for line in self._lines[:size]:
            assert line.poll(_PATIENCE_SECONDS), f"A member is stuck. The others said: {answers}"
            answers.append(line.recv())
        return answers

    def close(self):
        for line in self._lines:
            line.close()
        os.killpg(self._process.pid, 9)
        self._process.wait()


def _serve(line):
    from torch import distributed

    import tunery
    from tunery.actions.train.launching.handover import Failure

    really_exists = Path.exists
    while True:
        place, apart, action, arguments, options = line.recv()
        os.environ.update({name: str(value) for name, value in place.items()})
        events, callbacks = [], options.pop("callbacks", ())

        def exists(path, is_blind=apart and place["RANK"] > 0):
            return really_exists(path) and not (is_blind and path.suffix == ".partial")

        try:
            with mock.patch.object(Path, "exists", exists):
                outcome = getattr(tunery, action)(
                    *arguments, callbacks=[events.append, *callbacks], **options
                )
        except tunery.TuneryError as error:
            outcome = Failure.of(error)
        except Exception:  # noqa: BLE001
            outcome = Failure(AssertionError, traceback.format_exc(), {})
        if distributed.is_initialized():
            distributed.destroy_process_group()
        line.send_bytes(pickle.dumps((outcome, events)))


if __name__ == "__main__":
    os.setpgid(0, 0)
    os.environ.update(TORCHELASTIC_RUN_ID="test", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    sys.modules["scipy"] = None
    import peft  # noqa: F401 - loaded once, for all the members

    import tunery.actions.train.session
    import tunery.engine.parallel.path  # noqa: F401

    for number in sys.argv[1:]:
        if number == sys.argv[-1] or not os.fork():
            try:
                _serve(Connection(int(number)))
            finally:
                os._exit(0)
