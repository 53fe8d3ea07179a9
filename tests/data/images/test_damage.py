"""However a file is damaged, it is read or refused in plain words."""

import os
import random
from contextlib import suppress

import pytest

from tests.data.images.samples import lay, read, saved, scene, stripes
from tests.data.images.test_boxes import SOURCES
from tunery.data.images.masks import classes_of
from tunery.data.images.pictures import pixels_of
from tunery.specs.errors import InputError

TRIES = int(os.environ.get("FUZZ_EXAMPLES", 10))
PIECES = [
    b"",
    b"null",
    b"[]",
    b"{}",
    b"-1",
    b"1e999",
    b"nan",
    b'"',
    b"\xff\xff\xff\x7f",
    b"\0",
    b"\n",
    b"9" * 30,
]
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
MASKS = {
    f"masks {format}": {
        "images/a.jpg": saved(scene(1), format, orientation=3),
        "masks/a.png": saved(stripes(0, 9), format),
        "classes.json": {"classes": [{"id": 9, "name": "x", "color": [1, 2, 3]}]},
    }
    for format in FORMATS
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*SOURCES, *MASKS])
def test_damage_is_never_a_crash_and_what_is_read_can_be_used(tmp_path, name):
    chance = random.Random(name)
    paths = sorted(path for path in lay(tmp_path, (SOURCES | MASKS)[name]).rglob("*") if path.is_file())
    for _ in range(TRIES):
        path = chance.choice([one for one in paths if name in MASKS or one.suffix != ".jpg"])
        content, piece = path.read_bytes(), chance.choice([*PIECES, chance.randbytes(1)])
        at = chance.randrange(min(len(content), chance.choice([200, 5000])) + 1)
        path.write_bytes(content[:at] + piece + content[at + chance.choice([1, len(piece), 4]) :])
        records = []
        with suppress(InputError):
            records = [record for record in read(tmp_path).records if "image" in record]
        for record in records:
            width, height = record["image"]["width"], record["image"]["height"]
            assert pixels_of(record["image"]).shape == (height, width, 3)
            assert "mask" not in record or classes_of(record["mask"], ["x"]).shape == (height, width)
            for x0, y0, x1, y1 in (item["box"] for item in record.get("objects", ())):
                assert 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height
        path.write_bytes(content)
