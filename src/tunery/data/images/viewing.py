"""Opens an image's bytes within limits, and shows it as a viewer does."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image

from tunery.data import limits
from tunery.data.rows import BadRow

UPRIGHT, ON_ITS_SIDE = 1, (5, 6, 7, 8)
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What each EXIF orientation asks of a viewer."""

# Pillow knows many more, some of which run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_ORIENTATION = 0x0112
_FAULTS = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, OverflowError, struct.error)
_TOO_LARGE = "it has more than {:,} pixels, which is the limit. Scale it down."

# Pillow warns of odd metadata and of large images. catch_warnings would not be safe among threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg|Png)ImagePlugin")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def opened(content: bytes) -> Image.Image:
    """Only the header is read. Raises `BadRow`."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadRow(_TOO_LARGE.format(limits.MAX_PIXELS)) from None
    except _FAULTS:
        raise BadRow(_why_not_an_image(content)) from None
    if image.width * image.height > limits.MAX_PIXELS:
        raise BadRow(_TOO_LARGE.format(limits.MAX_PIXELS))
    return image


def _why_not_an_image(content: bytes) -> str:
    if not content:
        return "it is empty. Copy it again."
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, and not the image. Fetch that with git lfs pull."
    if content[4:8] == b"ftyp":
        return "it is HEIC, AVIF or a video, which tunery does not read. Save it as JPEG or PNG."
    return "it is not an image. Save it as JPEG or PNG."


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except (*_FAULTS, Image.DecompressionBombError):
        raise BadRow("it is damaged or cut short. Copy or save it again.") from None


def orientation_of(image: Image.Image) -> int:
    """Ask before the pixels are loaded. Pillow turns a TIFF by itself."""
    if image.format == "TIFF":
        return UPRIGHT
    with suppress(*_FAULTS):
        # A PNG's own method would decode it all, to look for EXIF where browsers do not.
        if (found := Image.Image.getexif(image).get(_ORIENTATION)) in TURNS:
            return int(found)
    return UPRIGHT


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def shown(image: Image.Image, size: tuple[int, int] | None = None, resample: int = 3) -> Image.Image:
    """A newly opened image, upright and in RGB. Raises `BadRow`."""
    orientation = orientation_of(image)
    with decoding():
        if size is None:
            return turned(_in_rgb(image), orientation)
        width, height = size[::-1] if orientation in ON_ITS_SIDE else size
        # A JPEG decodes much faster at a half, a quarter or an eighth. Twice the size keeps the detail.
        drafted = image.draft(None, (2 * width, 2 * height))
        scaled = _in_rgb(image).resize((width, height), resample, drafted[1] if drafted else None)
        return turned(scaled, orientation)


def _in_rgb(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255, which leaves nearly every pixel white.
        white = 1.0 if image.mode == "F" else 65535.0
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 255.0 if image.mode == "F" and values.max() > 2 else white
        image = Image.fromarray((values.clip(0, white) * (255 / white)).round().astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _through_profile(image, profile)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _through_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Inks mean little without their profile."""
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError):
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    return image
