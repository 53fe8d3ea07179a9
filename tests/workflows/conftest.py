import pytest

from tests.live_server import LiveServer
from tests.service.conftest import (  # noqa: F401
    acme,
    bench,
    database,
    make_bench,
    make_server,
    minio,
    postgres,
    postgres_template,
    sqlite_template,
)
from tests.workflows import places


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--allow-address", "127.0.0.1", "--max-jobs", "4")
    with LiveServer(tmp_path_factory.mktemp("live"), *flags, variables=places.with_bubblewrap()) as running:
        yield running


@pytest.fixture
def here(tmp_path, monkeypatch):
    return places.Here(tmp_path, monkeypatch)


@pytest.fixture
def there(tmp_path, server):
    with server.client() as client:
        yield places.OnAServer(tmp_path, client)


@pytest.fixture(params=["here", "there"])
def place(request):
    return request.getfixturevalue(request.param)
