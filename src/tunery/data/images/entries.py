"""What each layout of image data is read into, before any image is opened."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tunery.data.sources.files import DataFile
from tunery.specs.records import Record


@dataclass(frozen=True)
class Box:
    label: str
    corners: tuple[float, float, float, float]
    crowd: bool = False


@dataclass(frozen=True)
class Boxes:
    """As their file states them."""

    boxes: list[Box]
    size: tuple[float, float] | None = None
    """Of the image that they were drawn on."""
    are_shares: bool = False
    """They run from 0 to 1, and not in pixels."""


@dataclass(frozen=True)
class Entry:
    place: str
    image: DataFile | None
    answer: str | Boxes | DataFile | None = None
    """A label, boxes or a mask."""
    classes: dict[str, str] | None = None
    """Of a mask that comes with its own."""
    problem: str = ""
    """Why there is no image. It reads on from "3 images"."""
    marks: Record = field(default_factory=dict)
    """What augment and annotate say of it."""


@dataclass
class Found:
    task: str
    format: str
    entries: Iterable[Entry]
    names: dict[str, str] = field(default_factory=dict)
    """What the source's own files call the numbers or the colours of its masks."""
    names_file: str = ""
    marks: dict[str, Record] = field(default_factory=dict)
    """By the hash of the image."""
    columns: dict[str, str] = field(default_factory=dict)
