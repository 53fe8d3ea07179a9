import tempfile

import numpy as np
import pytest

from tunery.engine.examples import Examples, integers
from tunery.specs.errors import TuneryError
from tunery.storage import spool
from tunery.storage.spool import Spool
from tunery.tasks.question_answering.codec import Window


@pytest.fixture(autouse=True)
def on_disk_at_once(monkeypatch):
    monkeypatch.setattr(spool, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 1)


def test_a_spool_reads_as_a_list_does_even_while_it_grows():
    items, kept = [], Spool()
    for number in range(200):
        items.append({"text": "é" * (number % 40), "tags": [number, None]})
        kept.append(items[-1])
        assert (kept[number // 2], kept[-1]) == (items[number // 2], items[-1])
    assert (list(kept), kept[150:3:-7]) == (items, items[150:3:-7])
    assert kept != items[:-1]
    with pytest.raises(IndexError):
        kept[200]


def test_an_example_comes_back_with_every_field():
    pairs = integers([[0, 1], [2, 70_000]])
    window = Window(7, integers([250_000, 3]), integers([0, 1]), -pairs, context_start=1, characters=pairs)
    examples = Examples()
    for _ in range(9):
        examples.append(window)
    back = examples[4]
    assert (type(back), back.record, back.context_start, back.type_ids) == (Window, 7, 1, None)
    for name in ("ids", "read", "targets", "characters"):
        np.testing.assert_array_equal(getattr(back, name), getattr(window, name), strict=True)


def test_no_room_for_it_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(TuneryError, match=r"Cannot write a temporary file in .*absent.*TMPDIR"):
        Spool(["a" * 200])
