import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        skip_outside_ci("needs the public data sets in ../shared/data")
    return SHARED_DATA
