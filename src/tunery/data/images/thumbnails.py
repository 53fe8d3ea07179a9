"""Small copies of images, as `data:` URLs that any browser shows upright and without the file's metadata."""

import io

from PIL import Image

from tunery.data.embedded import url_of
from tunery.data.images.pictures import Picture, pixels_of


def size_within(picture: Picture, longest: int | None) -> tuple[int, int]:
    scale = min((longest or 1e9) / max(picture["width"], picture["height"]), 1)
    return max(round(picture["width"] * scale), 1), max(round(picture["height"] * scale), 1)


def thumbnail(picture: Picture, longest: int | None, quality: int) -> str:
    image = Image.fromarray(pixels_of(picture, size_within(picture, longest)))
    return url_of_image(image, "jpeg", quality=quality)


def url_of_image(image: Image.Image, kind: str, **options: int) -> str:
    image.save(content := io.BytesIO(), kind, **options)
    return url_of(content.getvalue())
