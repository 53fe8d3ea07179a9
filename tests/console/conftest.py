from contextlib import ExitStack

import pytest

from tests.conftest import skip_outside_ci
from tests.console.browser import CHROMIUM, Tab, chromium
from tests.console.stage import Stage
from tests.service.conftest import (  # noqa: F401
    database,
    make_bench,
    postgres,
    postgres_template,
    site,
    sqlite_template,
)
from tests.vision.conftest import base, undrawn  # noqa: F401


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        skip_outside_ci("needs chromium on the PATH, or in TUNERY_CHROMIUM; run .ci/install-services")
    with chromium() as running:
        yield running


@pytest.fixture
def stage(make_bench, site):  # noqa: F811
    with (made := make_bench(kind=Stage, allow_address=[site.address], lease_seconds=3600)).serving():
        yield made


@pytest.fixture
def new_tab(browser):
    """At the end, no tab may have logged an error or called another host."""
    with ExitStack() as stack:

        def make(url, key=None):
            stack.callback((tab := Tab(browser, url, key)).close)
            return tab

        yield make


@pytest.fixture
def tab(stage, new_tab):
    return new_tab(stage.url, stage.owner.key)
