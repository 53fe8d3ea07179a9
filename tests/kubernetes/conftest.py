import subprocess
from functools import partial

import pytest

from tests.conftest import skip_outside_ci
from tests.kubernetes import sandbox, sites
from tests.kubernetes.bench import ClusterBench
from tests.kubernetes.control_plane import ControlPlane
from tests.kubernetes.installation import Installation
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


@pytest.fixture
def installation(cluster, tmp_path, monkeypatch):
    with Installation(cluster, tmp_path) as installed:
        installed.apply(pools=sites.POOLS)
        monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_of(installed.namespace, "tunery")))
        yield installed


@pytest.fixture
def make_cluster_bench(installation, make_bench):  # noqa: F811
    """Keywords change the cluster file, and `settings` the server's. Another call is a restart."""
    made = []

    def make(settings=None, **changes):
        made.append(
            make_bench(kind=partial(ClusterBench, installation=installation, **changes), **settings or {})
        )
        return made[-1]

    yield make
    for bench in made:
        bench.site.close()


@pytest.fixture
def bench(make_cluster_bench):
    return make_cluster_bench()


@pytest.fixture
def acme(bench):
    return bench.org("acme")
