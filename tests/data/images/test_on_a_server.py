"""Images as a server's dataset."""

import pytest

from tests.data.images.samples import SEGMENT, lay, read, stripes
from tests.live_server import LiveServer

MASKS = {f"images/{n}.jpg": n for n in range(2)} | {f"masks/{n}.png": stripes(0, 1) for n in range(2)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LiveServer(tmp_path_factory.mktemp("live")) as running:
        yield running


def test_a_folder_is_checked_on_arrival_and_converted(server):
    lay(server.folder / "set", MASKS | {"images/bad.jpg": "x"})
    result = server.ok(
        "data", "convert", "set", "--remote", "--out", "set.zip", "--set", "data.classes.1=road"
    )
    assert (result["task"], result["examples"], "images/bad.jpg" in result["warnings"][0]) == (
        SEGMENT,
        3,
        True,
    )
    assert read(server.folder / "set.zip").labels == {"0": 2, "road": 2}


def test_a_table_cannot_name_a_file_of_the_server(server):
    private = lay(server.folder / "private", {"a.jpg": 1}) / "a.jpg"
    lay(server.folder, {"paths.csv": f"image,label\n{private},cat\n"})
    status, _, errors = server.run_here("data", "inspect", "paths.csv", "--remote")
    assert (status, "Upload a folder or a zip" in errors) == (2, True)
