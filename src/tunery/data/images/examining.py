"""Opens every image once, on threads: to hash it, to see that it is whole, and to sketch it."""

import base64
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from tunery.data import limits
from tunery.data.embedded import within_limit
from tunery.data.images.copies import sketch_of
from tunery.data.images.pictures import Picture, described
from tunery.data.images.viewing import opened, orientation_of
from tunery.data.rows import BadRow
from tunery.data.sources.files import DAMAGE, DataFile

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS, _HUGE_PIXELS = 8, 25_000_000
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


def located(picture: Picture, file: DataFile, content: bytes) -> Picture:
    if file.on_disk is None:
        picture["base64"] = base64.b64encode(content).decode()
        return picture
    picture["file"] = file.on_disk
    if file.member is not None:
        picture["member"] = file.member
    return picture


def content_of_file(file: DataFile) -> bytes:
    try:
        with file.open() as stream:
            return within_limit(stream.read(limits.MAX_IMAGE_BYTES + 1))
    except NotImplementedError:
        raise BadRow("it is zipped in a way that tunery cannot read. Unpack the archive.") from None
    except (*DAMAGE, OSError, ValueError) as error:
        if reason := getattr(error, "strerror", None):
            raise BadRow(f"it cannot be read: {reason}. Put it right.") from None
        raise BadRow("it is damaged or cut short. Copy or save it again.") from None


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on threads. It looks only a little ahead, so that few images are in memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
