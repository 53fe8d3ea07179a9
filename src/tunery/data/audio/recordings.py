"""A recording as a record holds it: a few facts, and where its bytes are."""

import base64
import hashlib
import io
from functools import lru_cache
from typing import Any, NamedTuple, NotRequired

import numpy as np

from tunery.data.audio import sound
from tunery.data.audio.sound import FRAMES_A_SECOND, Samples
from tunery.data.limits import WINDOW_SECONDS
from tunery.data.media.stored import Stored, bytes_of, located
from tunery.data.rows import BadRow
from tunery.data.sources.files import DataFile
from tunery.specs.errors import InputError

_PAUSE_FRAMES, _SEARCHED_FRAMES = 15, 10 * FRAMES_A_SECOND


class Recording(Stored):
    seconds: float
    sample_rate: int
    start: NotRequired[float]
    """Where it begins, if it is only a part of its file."""
    is_silent: NotRequired[bool]
    problem: NotRequired[str]
    """Of an input that cannot be read, and must still have its line among the predictions."""


class Piece(NamedTuple):
    start: float
    recording: Recording


def recording_of(
    file: DataFile, content: bytes, start: float | None = None, seconds: float | None = None
) -> Recording:
    """All of it is decoded, so that no fault is found later. Raises `BadRow`."""
    found = sound.survey(content, start or 0, seconds)
    recording = Recording(
        name=file.name,
        sha256=hashlib.sha256(content).hexdigest(),
        seconds=found.seconds,
        sample_rate=found.rate,
    )
    if sound.is_silent(found.loudness):
        recording["is_silent"] = True
    if start is not None and file.on_disk is None:  # Or each part would hold the whole file.
        return recording | _holding(file.name, sound.samples_in(content, start, found.seconds))
    if start is not None:
        recording["start"] = start
    return located(recording, file, content)


def recording_in_request(content: bytes, name: str) -> Recording:
    """Raises `BadRow`."""
    return recording_of(DataFile(name, lambda: io.BytesIO(content)), content)


def unreadable(name: str, problem: str) -> Recording:
    digest = hashlib.sha256(name.encode()).hexdigest()
    return Recording(name=name, sha256=digest, seconds=0, sample_rate=0, problem=problem)


def samples_of(recording: Recording) -> Samples:
    try:
        return sound.samples_in(_content(recording), recording.get("start", 0), recording["seconds"])
    except BadRow as problem:
        raise InputError(f"{recording['name']}: {problem}") from None


def cut_out(recording: Recording) -> Recording:
    """A part of a file as a file of its own. One that could not be read has no bytes."""
    if "problem" in recording:
        return Recording(name=recording["name"], sha256="", seconds=0, sample_rate=0, base64="")
    return (
        _holding(recording["name"], samples_of(recording))
        if recording.get("start") is not None
        else recording
    )


def pieces_of(recording: Recording) -> list[Piece]:
    """Each fits the model's window, and ends in the quietest pause of its last third.

    Those that are silent are left out, since a model makes up words for them.
    """
    if recording.get("is_silent") or recording.get("problem"):
        return []
    if recording["seconds"] <= WINDOW_SECONDS:
        return [Piece(0.0, recording)]
    content, offset = _content(recording), recording.get("start", 0)
    loudness = sound.survey(content, offset, recording["seconds"]).loudness
    pauses = np.convolve(loudness, np.ones(_PAUSE_FRAMES), "same")
    pieces, first, window = [], 0, WINDOW_SECONDS * FRAMES_A_SECOND
    while first < len(loudness):
        end = first + window
        if end < len(loudness):
            end -= int(pauses[end - _SEARCHED_FRAMES : end + 1][::-1].argmin())
        start = first / FRAMES_A_SECOND
        seconds = min(end / FRAMES_A_SECOND, recording["seconds"]) - start
        if not sound.is_silent(loudness[first:end]):
            part = recording | Recording(start=offset + start, seconds=seconds)  # type: ignore[typeddict-item]
            if "base64" in recording:
                part = _holding(recording["name"], sound.samples_in(content, offset + start, seconds))
            pieces.append(Piece(start, part))
        first = end
    return pieces


def _holding(name: str, samples: Samples) -> Recording:
    content = sound.as_wav(samples)
    return Recording(
        name=name,
        sha256=hashlib.sha256(content).hexdigest(),
        seconds=len(samples) / sound.RATE,
        sample_rate=sound.RATE,
        base64=base64.b64encode(content).decode(),
    )


def _content(recording: Recording) -> bytes:
    if "start" not in recording or "base64" in recording:
        return bytes_of(recording)
    return _shared_content(
        tuple((key, recording.get(key)) for key in ("sha256", "file", "member") if key in recording)
    )


@lru_cache(maxsize=1)
def _shared_content(place: tuple[tuple[str, Any], ...]) -> bytes:
    """The parts of a long file usually follow each other."""
    stored: Any = dict(place)
    return bytes_of(stored)
