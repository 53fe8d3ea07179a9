"""A warm process ends as a cold one would, and a cold one is really cold."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.live_server import is_alive
from tests.runs import TUNERY
from tests.services import eventually

pytestmark = pytest.mark.skipif("tunery-warm-" not in os.environ["PYTHONPATH"], reason="all starts are cold")


@contextmanager
def waiting_job(folder):
    """Gives the process that was started, and the one that listens for orders on a second thread."""

    def listener():
        for one in psutil.process_iter():
            with suppress(psutil.Error):
                if one.cwd() == str(folder) and one.num_threads() > 1:
                    return one
        return None

    words = [TUNERY[0], "-P", "-m", "tunery.worker.running"]
    with subprocess.Popen(words, cwd=folder, stdin=subprocess.PIPE, start_new_session=True) as started:
        yield started, eventually(listener)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
@pytest.mark.parametrize("target", ["stand-in", "twin"])
def test_a_signal_to_either_ends_both(tmp_path, target, name):
    with waiting_job(tmp_path) as (started, twin):
        assert twin.pid != started.pid
        (twin if target == "twin" else started).send_signal(number := getattr(signal, name))
        assert started.wait(60) == -number
        eventually(lambda: not is_alive(twin))


def test_a_cold_process_does_its_own_work(cold, tmp_path):
    with waiting_job(tmp_path) as (started, working):
        assert working.pid == started.pid
