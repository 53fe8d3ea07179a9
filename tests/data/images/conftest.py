import itertools

import pytest

from tests.data.images import samples


@pytest.fixture
def read(tmp_path):
    """Lays files out in a new folder, and reads it. Other keywords are data settings."""
    numbers = itertools.count()

    def lay_and_read(files, /, task=None, labelled=True, **settings):
        folder = samples.lay(tmp_path / str(next(numbers)) / "set", files)
        return samples.read(folder, task, labelled, **settings)

    return lay_and_read
