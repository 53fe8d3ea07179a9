"""The script that a pod's command is started with. Whole pods are tested with the cluster."""

import os
import subprocess

import pytest

from tests.conftest import skip_outside_ci
from tests.kubernetes.sandbox import BUSYBOX
from tunery.backends.sandboxes import pod
from tunery.backends.sandboxes.interface import Command


@pytest.mark.parametrize("name", ["PLAIN", "log.level", "log-level"])
def test_a_variable_arrives_whatever_its_name(tmp_path, monkeypatch, name):
    if not BUSYBOX.exists():
        skip_outside_ci("needs busybox; run .ci/install-services")
    monkeypatch.setenv("PATH", f"{BUSYBOX.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(pod, "ORDERS_AT", str(tmp_path / pod.ORDERS))
    pod.prepare(tmp_path, [], [])
    command = Command("task", "any", ["printenv", name], {name: "it's $a b"}, [], tmp_path)
    (tmp_path / pod.REPORTS / "started").write_text("\n")
    pod.NeighbourContainer(tmp_path).start(command)
    done = subprocess.run(
        [BUSYBOX, "sh", tmp_path / pod.ORDERS / "command"], capture_output=True, check=False
    )
    assert (done.stdout, done.stderr) == (b"it's $a b\n", b"")
