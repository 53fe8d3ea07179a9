import subprocess

import pytest

from tests.conftest import skip_outside_ci
from tests.kubernetes import sandbox, sites
from tests.kubernetes.control_plane import ControlPlane
from tests.service.conftest import make_bench, minio, postgres  # noqa: F401


@pytest.fixture(scope="session")
def cluster():
    if not ControlPlane.is_installed():
        skip_outside_ci("needs a Kubernetes control plane; run .ci/install-services")
    with ControlPlane() as running:
        yield running


@pytest.fixture(scope="session")
def models(tiny_model):
    return {family: tiny_model(family) for family in ("bert", "llama")}


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory, models, cluster, postgres, minio):  # noqa: F811
    trial = [
        sandbox.BWRAP,
        "--unshare-user",
        "--unshare-pid",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "true",
    ]
    if not sandbox.BWRAP.exists() or subprocess.run(trial, check=False).returncode:
        skip_outside_ci("needs bubblewrap, and the right to make namespaces; run .ci/install-services")
    with sites.on_kubernetes(tmp_path_factory.mktemp("kubernetes"), models, cluster, postgres, minio) as site:
        yield site


@pytest.fixture(scope="module")
def local(tmp_path_factory, models):
    with sites.local(tmp_path_factory.mktemp("local"), models) as site:
        yield site
