"""An image as the engine gets it, and the threads that decode it. This module does not need torch."""

import marshal
import os
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from tunery.data.augmenting.images import Scene, varied
from tunery.data.images.masks import Mask, classes_of
from tunery.data.images.pictures import Picture, Pixels, pixels_of
from tunery.engine.examples import Example
from tunery.engine.images.preprocessing import BICUBIC, tokens_of
from tunery.presets.image_use import MOST_DECODED_BYTES
from tunery.presets.machine import usable_cores
from tunery.specs.augmenting import AugmentOptions

PLAIN, MIRRORED = 0, 1
"""A view's lowest bit. The others, unless all zero, are the seed of an augmentation."""
_BYTES_IN_A_PIXEL = 5  # with its mask


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageExample(Example):
    """Its `ids` tell its image from others. `read` has a number for each row of the model's output."""

    reads_alike: ClassVar[bool] = True

    picture: Picture
    width: int
    height: int
    """Of the model's input."""
    boxes: list[list[float]] | None = None
    """Corners, as shares of the image, with an entry of `targets` for each."""
    mask: Mask | None = None
    view: int = PLAIN
    pixels: Pixels | None = None
    """Where it has been decoded already."""

    def __len__(self) -> int:
        return tokens_of(self.width, self.height)

    def decoded(self) -> "ImageExample":
        if self.pixels is not None:
            return self
        return replace(self, pixels=pixels_of(self.picture, (self.width, self.height), BICUBIC))


def images_among(examples: Sequence[Example]) -> list[ImageExample]:
    return [example for example in examples if isinstance(example, ImageExample)]


def pixels_among(examples: Sequence[Example]) -> list[Any]:
    images = images_among(examples)
    each = map if len(images) < 2 else _threads().map
    return [example.pixels for example in each(ImageExample.decoded, images)]


class Scenes:
    """Decodes ahead of the model, and keeps the latest, so that small data is decoded once."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels, self.augment = labels, AugmentOptions()
        self._kept: OrderedDict[bytes, Future[Scene]] = OrderedDict()
        self._most_asked = 0

    def of(self, examples: Sequence[Example]) -> list[Scene]:
        return [future.result() for future in self.start(examples)]

    def start(self, examples: Sequence[Example]) -> list[Future[Scene]]:
        futures, self._most_asked = [], max(self._most_asked, len(examples))
        for example in images_among(examples):
            truth = (example.boxes, example.targets.tolist(), example.mask and example.mask["classes"])
            key = marshal.dumps((example.ids.tolist(), example.view, truth), 0)
            key += example.mask["sha256"].encode() if example.mask else b""
            if key not in self._kept:
                self._kept[key] = _threads().submit(self._scene, example)
            self._kept.move_to_end(key)
            futures.append(self._kept[key])
            fitting = MOST_DECODED_BYTES // (_BYTES_IN_A_PIXEL * example.width * example.height)
            while len(self._kept) > max(fitting, 2 * self._most_asked):
                self._kept.popitem(last=False)
        return futures

    def _scene(self, example: ImageExample) -> Scene:
        size, pixels, classes = (example.width, example.height), example.decoded().pixels, None
        assert pixels is not None
        boxes = np.array(example.boxes or [], np.float32).reshape(-1, 4) * np.array(size * 2, np.float32)
        if example.mask:
            whole = Image.fromarray(classes_of(example.mask, self.labels).astype(np.int32))
            classes = np.asarray(whole.resize(size, Image.Resampling.NEAREST)).astype(np.int16)
        if example.view & MIRRORED:
            pixels, classes = pixels[:, ::-1], None if classes is None else classes[:, ::-1]
            boxes[:, [0, 2]] = example.width - boxes[:, [2, 0]]
        scene = Scene(pixels, boxes, example.targets[: len(boxes)], classes)
        if example.view in (PLAIN, MIRRORED):
            return scene
        return varied(scene, self.augment, np.random.default_rng(example.view))


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(usable_cores(), 16), "decoding")


if hasattr(os, "register_at_fork"):  # A forked process has none of the threads.
    os.register_at_fork(after_in_child=_threads.cache_clear)
