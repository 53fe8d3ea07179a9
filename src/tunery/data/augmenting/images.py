"""Varies an image, with its boxes and its mask. Threads may call it at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter

from tunery.data.augmenting.geometry import Matrix, drawn_movement, moved_boxes
from tunery.data.images.masks import IGNORED, Classes
from tunery.data.images.pictures import Pixels
from tunery.specs.augmenting import AugmentOptions

_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


@dataclass(frozen=True, eq=False)
class Scene:
    pixels: Pixels
    boxes: NDArray[np.float32]
    """A row of x0, y0, x1, y1 for each, in pixels."""
    labels: NDArray[np.int64]
    """One for each box."""
    classes: Classes | None = None
    """Of the same height and width as the pixels."""


def varied(scene: Scene, options: AugmentOptions, draws: np.random.Generator) -> Scene:
    """It keeps its size. What comes from outside has the mean colour, and is ignored in the mask."""
    if not options.transforms:
        return scene
    image = Image.fromarray(scene.pixels)
    boxes, labels, classes = scene.boxes, scene.labels, scene.classes
    # All the geometry is one matrix, so the pixels are resampled once.
    movement = drawn_movement(image.width, image.height, options, draws)
    if not np.array_equal(movement, np.eye(3)):
        mean = tuple(int(value) for value in scene.pixels[::4, ::4].mean(axis=(0, 1)))
        image = _moved(image, movement, Image.Resampling.BILINEAR, mean)
        boxes, kept = moved_boxes(boxes, movement, image.width, image.height)
        labels = labels[kept]
        if classes is not None:
            mask = Image.fromarray(classes.astype(np.int32))
            classes = np.asarray(_moved(mask, movement, Image.Resampling.NEAREST, IGNORED)).astype(np.int16)
    return Scene(_recoloured(image, options, draws), boxes, labels, classes)


def _moved(
    image: Image.Image, movement: Matrix, resample: Image.Resampling, fill: int | tuple[int, ...]
) -> Image.Image:
    back = np.linalg.inv(movement)[:2].ravel()
    if np.array_equal(back, back.round()):
        resample = Image.Resampling.NEAREST  # the same pixels, sooner
    return image.transform(image.size, Image.Transform.AFFINE, back.tolist(), resample, fillcolor=fill)


def _recoloured(image: Image.Image, options: AugmentOptions, draws: np.random.Generator) -> Pixels:
    if options.uses("colour"):
        for enhancer in _ENHANCERS:
            image = enhancer(image).enhance(1 + draws.uniform(-options.colour, options.colour))
    if options.uses("blur"):
        image = image.filter(ImageFilter.GaussianBlur(draws.uniform(0, options.blur * min(image.size))))
    pixels = np.array(image)
    if options.uses("noise"):
        noise = draws.standard_normal(pixels.shape, np.float32) * draws.uniform(0, 255 * options.noise)
        pixels = (pixels + noise).round().clip(0, 255).astype(np.uint8)
    return pixels
