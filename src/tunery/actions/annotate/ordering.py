"""Puts first the rows whose review teaches most: uncertain, and unlike those before them."""

import re
import zlib
from collections.abc import Iterable

import numpy as np

from tunery.actions.annotate.guesses import Indices, Matrix, unit_rows
from tunery.actions.annotate.kinds.kind import Kind
from tunery.data.images.pictures import pixels_of
from tunery.specs.records import Record

MOST_CANDIDATES, _MOST_COMPARED = 5000, 1000
_BUCKETS, _THUMBNAIL = 512, (8, 8)


def most_useful(doubts: Matrix, features: Matrix, most: int) -> Indices:
    """A row's doubt is discounted by its likeness to the nearest row that is already chosen."""
    spread, likeness = unit_rows(features - features.mean(0)), np.zeros(len(doubts))
    left, chosen = doubts.astype(np.float64) + 1e-9, list[int]()
    while len(chosen) < min(most, len(doubts), _MOST_COMPARED):
        chosen.append(best := int(np.where(left > 0, left * (1 - likeness), -1).argmax()))
        left[best], likeness = 0, np.maximum(likeness, (spread @ spread[best]).clip(0, 1))
    rest = [index for index in np.argsort(-left, kind="stable").tolist() if left[index]]
    return np.array([*chosen, *rest][:most], np.int64)


def rough_features(kind: Kind, records: Iterable[Record]) -> Matrix:
    """Where no model gave any: the words of a text, or a thumbnail."""
    return np.array([_thumbnail(one) if "image" in one else _words(kind, one) for one in records], np.float32)


def _thumbnail(record: Record) -> Matrix:
    return pixels_of(record["image"], _THUMBNAIL).ravel().astype(np.float32)


def _words(kind: Kind, record: Record) -> Matrix:
    words = set(
        re.findall(r"[\u0e00-\u0e7f\u3040-\u9fff]|\w+", " ".join(kind.shown(record).values())[-4000:].lower())
    )
    counts = np.bincount([zlib.crc32(word.encode()) % _BUCKETS for word in words], minlength=_BUCKETS)
    scaled: Matrix = unit_rows(counts[None].astype(np.float32))[0]
    return scaled
