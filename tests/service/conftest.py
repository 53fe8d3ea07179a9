import os
import shutil
from contextlib import ExitStack

import pytest

from tests import services
from tests.conftest import skip_outside_ci
from tests.live_server import LiveServer
from tests.service.bench import Bench, PretendBackend
from tests.service.web import Site
from tunery.control.files import checking
from tunery.control.settings import Settings
from tunery.control.state import DATABASE_FILE, open_state
from tunery.control.store.database import Database
from tunery.storage.egress import Egress
from tunery.storage.remote.access import CLOUD_VARIABLES
from tunery.worker import checks


def installed(kind):
    if not kind.is_installed():
        skip_outside_ci(f"needs {kind.__name__}; run .ci/install-services")
    return kind


@pytest.fixture(scope="session")
def postgres():
    with installed(services.Postgres)() as running:
        yield running


@pytest.fixture(scope="session")
def minio():
    with installed(services.Minio)() as running:
        yield running


@pytest.fixture(scope="session")
def azurite():
    with installed(services.Azurite)() as running:
        yield running


@pytest.fixture
def site():
    with Site() as running:
        yield running


@pytest.fixture
def make_bench(tmp_path, monkeypatch):
    """Keywords are the server's settings. Data is checked in this process, which is quicker."""
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
        monkeypatch.delenv(name)  # A server removes them, and this puts them back afterwards.
    monkeypatch.setattr(checking, "_run", lambda request, _: checks.check(request))
    serve = Egress.serve_forever
    monkeypatch.setattr(Egress, "serve_forever", lambda self, _: serve(self, 0.02))  # It stops sooner.
    with ExitStack() as stack:

        def make(pool="here", kind=None, **settings):
            state = stack.enter_context(open_state(Settings(**{"home": tmp_path / "home"} | settings)))
            bench = kind(state) if kind else Bench(state, PretendBackend(pool))
            stack.enter_context(bench.http)
            return bench

        yield make


def migrated(address):
    database = Database(address)
    database.migrate()
    database.close()
    return address


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    return migrated(tmp_path_factory.mktemp("template") / DATABASE_FILE)


@pytest.fixture(scope="session")
def postgres_template(postgres):
    return migrated(postgres.new_database())


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """It has its tables already, because a copy is quicker than the migrations."""
    fixture = request.getfixturevalue
    if request.param == "postgresql":
        return fixture("postgres").new_database(like=fixture("postgres_template"))
    (home := tmp_path / "home").mkdir(mode=0o700)
    shutil.copy(fixture("sqlite_template"), home)
    return None


@pytest.fixture
def bench(make_bench, database):
    return make_bench(database=database)


@pytest.fixture
def acme(bench):
    return bench.org("acme")


@pytest.fixture
def make_server(tmp_path):
    with ExitStack() as stack:
        yield lambda *flags, name="server", **options: stack.enter_context(
            LiveServer(tmp_path / name, *flags, **options)
        )
