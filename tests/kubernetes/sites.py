"""A whole service on each backend, behind the few calls that the shared tests need."""

import json
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests import services
from tests.kubernetes import sandbox
from tests.kubernetes.installation import Installation
from tests.kubernetes.kubelet import Kubelet
from tests.live_server import LiveServer
from tests.services import eventually, free_port

_MODELS = {"name": "models", "mountPath": "/models", "readOnly": True}
POOLS = [{"name": "cpu", "cores": 1}, {"name": "gpu", "cores": 1, "gpusPerNode": 4}]


def presets_in(folder):
    """Of two tiny models. Tests that run at once must not meet at one port."""
    wide = {"world_size": 8, "rendezvous": {"port": free_port(), "timeout_seconds": 120}}
    entries = {
        "tiny-bert": {"repository": f"{folder}/bert", "runtime": {"rendezvous": {"port": free_port()}}},
        "tiny-llama": {"repository": f"{folder}/llama", "tasks": ["chat"]},
        "wide-llama": {"repository": f"{folder}/llama", "tasks": ["chat"], "methods": [], "runtime": wide},
    }
    return {"format_version": 1, "presets": entries}


class Local:
    def __init__(self, server):
        self._server, self.client, self.brakes = server, server.client(), server.folder

    def kill_worker(self, _job):
        (worker,) = self._server.workers()
        worker.kill()

    def kill_servers(self):
        self._server.kill()
        self._server.start()

    def leftovers(self):
        return [*self._server.home.glob("attempts/*"), *self._server.home.glob("replicas/*")]


class OnKubernetes:
    def __init__(self, installation, kubelet):
        self.installation, self.kubelet, self.brakes = installation, kubelet, kubelet.root
        self.client = installation.client(kubelet)

    def kill_worker(self, job):
        (pod,) = self.kubelet.running(job=job)
        pod.kill()

    def kill_servers(self):
        before = {pod: pod.process for pod in self.kubelet.running()}
        for pod in before:
            pod.kill()
        eventually(
            lambda: all(pod.process is not process and pod.is_ready for pod, process in before.items())
        )

    def leftovers(self):
        return self.installation.leftovers()


@contextmanager
def local(folder, models):
    _copy(models, folder / "models")
    (file := folder / "presets.json").write_text(json.dumps(presets_in(folder / "models")))
    with LiveServer(folder, "--lease-seconds", 20, variables={"TUNERY_PRESETS": str(file)}) as server:
        yield Local(server)


@contextmanager
def on_kubernetes(folder, models, cluster, postgres, minio):
    """Two servers from the chart, under its service account."""
    with ExitStack() as stack:
        installation = stack.enter_context(Installation(cluster, folder))
        kubelet = stack.enter_context(
            Kubelet(cluster, installation.namespace, folder / "node", _images(folder))
        )
        _copy(models, kubelet.folder / "claims/models")
        claim = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
        installation.create("persistentvolumeclaims", "models", spec=claim)
        workloads = {
            "runtimes": {"triton": "triton:1", "vllm": "vllm:1"},
            "modelCache": {"enabled": True},
            "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}],
            "volumeMounts": [_MODELS],
        }
        installation.apply_with(
            postgres,
            minio,
            replicas=2,
            settings={"lease_seconds": 20},
            presets={"tiny.json": presets_in(_MODELS["mountPath"])},
            pools=POOLS,
            workloads=workloads,
        )
        yield OnKubernetes(installation, kubelet)


def _copy(models, folder):
    for family, source in models.items():
        shutil.copytree(source, folder / family)


def _images(folder):
    """Triton's and vLLM's have no `tunery` in them."""
    triton, stand_in = services.ROOT / "triton", Path(__file__).with_name("vllm_stand_in.py")
    backends = (triton / "bin/tritonserver").resolve().parents[1] / "backends"
    programs = {
        "tritonserver": f"{triton}/bin/tritonserver --backend-directory={backends}",
        "vllm": f"{sys.executable} {stand_in}",
    }
    (own := folder / "bin").mkdir()
    for name, command in programs.items():
        (own / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (own / name).chmod(0o755)
    (applets := folder / "applets").mkdir()
    for name in ("sh", "cp", "cat", "ls", "mkdir", "sleep", "env", "nc", "httpd", "echo"):
        (applets / name).symlink_to(sandbox.BUSYBOX)
    python, libraries = services.Triton.python_folders()
    return {
        "tunery": sandbox.TUNERY,
        "shell": sandbox.Image([applets], [applets, sandbox.BUSYBOX.parent], is_bare=True),
        "triton": sandbox.Image([own, triton / "bin"], [own, triton, python], {"LD_LIBRARY_PATH": libraries}),
        "vllm": sandbox.Image([own], [own, sys.prefix, stand_in]),
    }
