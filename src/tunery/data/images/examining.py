"""Opens every image once, on threads: to hash it, to see that it is whole, and to sketch it."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from tunery.data.images.copies import sketch_of
from tunery.data.images.pictures import Picture, described
from tunery.data.images.viewing import opened, orientation_of
from tunery.data.media.stored import content_of_file, located
from tunery.data.sources.files import DataFile

_HUGE_PIXELS = 25_000_000
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Examined:
    picture: Picture
    orientation: int
    sketch: bytes


def examine(file: DataFile) -> Examined:
    """Raises `BadRow`."""
    content = content_of_file(file)
    image = opened(content)
    picture, orientation = located(described(content, image, file.name), file, content), orientation_of(image)
    with room_for(picture):
        return Examined(picture, orientation, sketch_of(image))


def room_for(picture: Picture) -> AbstractContextManager[object]:
    """Huge images are decoded one at a time, so that many threads do not mean much memory."""
    return _ONE_AT_A_TIME if picture["width"] * picture["height"] > _HUGE_PIXELS else nullcontext()
