import json

import pytest

from tunery.data.reading import read_dataset
from tunery.specs.data import DataOptions


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Saves text, bytes or JSON values under a name, and reads the file. Other keywords are data settings."""
    folder = tmp_path_factory.mktemp("files")

    def save_and_read(name, content, task=None, labelled=True, **settings):
        if isinstance(content, list | dict):
            content = json.dumps(content)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(folder / name, task=task, labelled=labelled, options=DataOptions(**settings))

    return save_and_read
