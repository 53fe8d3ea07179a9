"""Images and recordings inside a value: as a data: URL, as base64, as bytes, or as a Python object."""

import base64
import io
import re
from typing import Any
from urllib.parse import unquote_to_bytes

from tunery.data import limits
from tunery.data.rows import BadRow

_IMAGE_MAGIC = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n",
    "webp": rb"(?s:RIFF.{4}WEBP)",
    "bmp": rb"(?s:BM.{4}\0\0\0\0)",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "gif": rb"GIF8[79]a",
    "x-portable-anymap": rb"P[1-6]\s+(#.*\s+)*\d+\s+\d+\s",
}
_SOUND_MAGIC = {
    "wav": rb"(?s:(RIFF|RF64).{4}WAVE)",
    "flac": rb"fLaC[\0\x80]",
    "ogg": rb"OggS\0",
    "mpeg": rb"ID3[\x02-\x04]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_MAGIC = _IMAGE_MAGIC | _SOUND_MAGIC
_URL = re.compile(r"\s*data:([^,]{0,300}),", re.IGNORECASE)
_IN_PNG = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def kind_of(content: bytes) -> str | None:
    """Such as "jpeg", from its first bytes."""
    return next((kind for kind, magic in _MAGIC.items() if re.match(magic, content[:200])), None)


def url_of(content: bytes) -> str:
    kind = kind_of(content)
    media = f"{_media_of(kind)}/{kind}" if kind else "application/octet-stream"
    return f"data:{media};base64,{base64.b64encode(content).decode()}"


def is_embedded(text: str) -> bool:
    return media_in(text) is not None


def media_in(text: str) -> str | None:
    """'image' or 'audio', for the data: URL of one, or for base64 that begins as one does."""
    if url := _URL.match(text):
        if (media := url[1].lower().partition("/")[0]) in ("image", "audio"):
            return media
        text = text[url.end() : url.end() + 32]
    start = re.match(r"[A-Za-z0-9+/_-]{32}", text)
    kind = start and kind_of(base64.urlsafe_b64decode(start[0]))
    return _media_of(kind) if kind else None


def _media_of(kind: str) -> str:
    return "audio" if kind in _SOUND_MAGIC else "image"


def reference_in(value: Any) -> str:
    """The path, address or data: URL in a cell. `datasets` has an object of `bytes` and `path` there."""
    if isinstance(value, dict):
        value = next(filter(None, map(value.get, ("bytes", "base64", "path", "src", "url"))), None)
    return str(value) if isinstance(value, str | int) else ""


def content_of(value: object, what: str = "an image") -> bytes:
    """Raises `BadRow`."""
    how = f"Give the {what.partition(' ')[2]} itself, as base64 or a data: URL."
    if isinstance(value, bytes) and (kind_of(value) or not value.isascii() or not value):
        return within_limit(value)
    if not isinstance(value, str | bytes):
        raise BadRow(f"it is not {what}. {how}")
    text = value if isinstance(value, str) else value.decode()
    if url := _URL.match(text):
        text = text[url.end() :]
        if not url[1].lower().endswith("base64"):
            return within_limit(unquote_to_bytes(text.encode(errors="replace")))
    elif not is_embedded(text := text.strip()):
        raise BadRow(f"it is not {what}, and neither a path nor an address is opened. {how}")
    plain = "".join(text.split()).rstrip("=")
    try:
        return within_limit(base64.b64decode(plain + "=" * (-len(plain) % 4), b"-_", validate=True))
    except ValueError:
        raise BadRow("its base64 is damaged or cut short. Encode it again.") from None


def within_limit(content: bytes) -> bytes:
    if len(content) > limits.MAX_IMAGE_BYTES:
        raise BadRow(
            f"it has more than {limits.MAX_IMAGE_BYTES:,} bytes, which is the limit. Make it smaller."
        )
    return content


def url_of_object(value: Any, *, may_be_array: bool) -> str | None:
    """For a file's bytes, a Pillow image, or an array of pixels."""
    if isinstance(value, bytes):
        return url_of(value) if kind_of(value) else None
    is_array = may_be_array and getattr(value, "ndim", 0) in (2, 3) and hasattr(value, "__array_interface__")
    if not (is_array or hasattr(value, "getbands")):
        return None
    from PIL import Image

    try:
        if is_array and value.dtype.kind in "iu" and value.min() >= 0 and value.max() < 1 << 16:
            value = value.astype("uint8" if value.max() < 256 else "uint16")
        image = Image.fromarray(value) if is_array else value
        if image.width * image.height > limits.MAX_PIXELS:
            raise BadRow(f"an image has more than {limits.MAX_PIXELS:,} pixels, which is the limit.")
        image.load()
        format = "PNG" if image.mode in _IN_PNG else "TIFF"
        image.save(content := io.BytesIO(), format, exif=image.getexif(), compress_level=1)
    except (OSError, ValueError, TypeError, SyntaxError) as error:
        raise BadRow(f"an image cannot be read ({error}). Give whole numbers from 0 to 255.") from None
    return url_of(content.getvalue())
