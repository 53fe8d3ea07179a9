import pytest

from tests.conftest import skip_outside_ci
from tests.kubernetes.control_plane import ControlPlane


@pytest.fixture(scope="session")
def cluster():
    if not ControlPlane.is_installed():
        skip_outside_ci("needs a Kubernetes control plane; run .ci/install-services")
    with ControlPlane() as running:
        yield running
