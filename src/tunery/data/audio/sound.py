"""A sound file's bytes as samples. libsndfile decodes them, and soxr resamples."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.data import limits
from tunery.data.rows import BadRow
from tunery.storage.extras import require_extra

Samples = NDArray[np.float32]
RATE = 16_000
FRAMES_A_SECOND = 50
"""Of `Survey.loudness`."""
_SILENCE = 10 ** (-60 / 20)
_LOWEST_RATE, _VALUES_AT_ONCE = 1000, 1 << 20
_DAMAGED = "it is damaged or cut short. Copy or save it again."
_UNSTATED = 0x7FFF0000
"""A program that writes to a pipe cannot know the size, and states this or more."""


@dataclass(frozen=True)
class Survey:
    rate: int
    seconds: float
    loudness: Samples


def is_silent(loudness: Samples) -> bool:
    return not (loudness > _SILENCE).any()


def survey(content: bytes, start: float = 0, seconds: float | None = None) -> Survey:
    """Decodes all of it, or of a part, a little at a time. Raises `BadRow`."""
    with _opened(content) as file:
        rate, found, count = file.samplerate, [np.zeros(0, np.float32)], 0
        if start and start * rate >= file.frames:
            raise BadRow("its offset lies after the end of the file. Give it in seconds.")
        for block in _blocks(file, start, seconds):
            count += len(block)
            if count > limits.MAX_AUDIO_SECONDS * rate:
                raise _too_long()
            if not np.isfinite(block).all():
                raise BadRow(_DAMAGED)
            found.append(_loudness(block, rate))
        stated = file.frames - start * rate if file.frames < 1 << 60 else 0
        if count < 0.9 * (stated if seconds is None else seconds * rate) - rate / 4:
            raise BadRow(_DAMAGED if seconds is None else "it ends before its part does. Check the times.")
        if _ends_inside_a_page(content):
            raise BadRow(_DAMAGED)
    return Survey(rate, count / rate, np.concatenate(found))


def samples_in(content: bytes, start: float, seconds: float) -> Samples:
    """One channel, at the rate that models hear. Raises `BadRow`."""
    with _opened(content) as file:
        rate, samples = (
            file.samplerate,
            np.concatenate([np.zeros(0, np.float32), *_blocks(file, start, seconds)]),
        )
    import soxr

    return samples if rate == RATE else np.asarray(soxr.resample(samples, rate, RATE))


def as_wav(samples: Samples) -> bytes:
    """It loses nothing, and the same samples give the same bytes."""
    fields = [(3, 2), (1, 2), (RATE, 4), (4 * RATE, 4), (4, 2), (32, 2)]  # 3 stands for floating point.

    def chunk(name: bytes, content: bytes) -> bytes:
        return name + len(content).to_bytes(4, "little") + content

    form = b"".join(value.to_bytes(size, "little") for value, size in fields)
    return chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", form) + chunk(b"data", samples.astype("<f4").tobytes()))


def require_libraries() -> None:
    require_extra("audio", "Reading recordings", "soundfile", "soxr")


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    require_libraries()
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            _require_usable(file)
            yield file
    except (soundfile.SoundFileError, ValueError, OverflowError):
        is_other = content[4:8] == b"ftyp" or content.startswith((b"\x1aE\xdf\xa3", b"#!AMR", b"0&\xb2u"))
        other = "it is in a format that tunery cannot read. Convert it to WAV, FLAC, MP3 or Ogg."
        raise BadRow(
            other if is_other else "it is damaged, or is no WAV, FLAC, MP3 or Ogg. Save it again."
        ) from None


def _require_usable(file: Any) -> None:
    if not _LOWEST_RATE <= file.samplerate <= limits.MAX_SAMPLE_RATE or file.channels > limits.MAX_CHANNELS:
        raise BadRow(
            f"it is outside the limits of {_LOWEST_RATE:,} to {limits.MAX_SAMPLE_RATE:,} Hz and "
            f"{limits.MAX_CHANNELS} channels. Convert it."
        )
    if limits.MAX_AUDIO_SECONDS * file.samplerate < file.frames < 1 << 60:
        raise _too_long()
    # The library reads what is left of a WAV or AIFF file, and says only in its log that some is missing.
    sizes = re.search(r"(?m)^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info)
    if sizes and int(sizes[2]) < 0.98 * int(sizes[1]) and int(sizes[1]) < _UNSTATED:
        raise BadRow(_DAMAGED)


def _ends_inside_a_page(content: bytes) -> bool:
    """An Ogg file states no length. A page's header has 27 bytes, and then the size of each of its parts."""
    if not content.startswith(b"OggS"):
        return False
    page = content[content.rfind(b"OggS") :]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


def _too_long() -> BadRow:
    return BadRow(f"it is longer than the limit of {limits.MAX_AUDIO_SECONDS // 3600} hours. Cut it.")


def _blocks(file: Any, start: float, seconds: float | None) -> Iterator[Samples]:
    """The mean of the channels, in whole seconds."""
    rate = file.samplerate
    if start:
        file.seek(round(start * rate))
    left = 1 << 62 if seconds is None else round(seconds * rate)
    size = rate * max(_VALUES_AT_ONCE // (rate * file.channels), 1)
    while left > 0 and len(block := file.read(min(size, left), "float32", always_2d=True)):
        left -= len(block)
        yield block.mean(1)


def _loudness(block: Samples, rate: int) -> Samples:
    """Each frame's root mean square about its own mean, since a steady offset cannot be heard."""
    starts = np.arange(-(-len(block) * FRAMES_A_SECOND // rate)) * rate // FRAMES_A_SECOND
    values, sizes = block.astype(np.float64), np.diff(starts, append=len(block))
    mean, square = (np.add.reduceat(one, starts) / sizes for one in (values, values * values))
    loudness: Samples = np.sqrt(np.maximum(square - mean * mean, 0)).astype(np.float32)
    return loudness
