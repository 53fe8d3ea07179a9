"""Opens each recording once, on threads, and makes records of those that can be used."""

from collections.abc import Iterable
from dataclasses import dataclass

from tunery.data.audio.recordings import Recording, recording_of, unreadable
from tunery.data.dataset import Collector, Dataset
from tunery.data.media.stored import content_of_file
from tunery.data.media.threads import in_order
from tunery.data.request import Request
from tunery.data.rows import BadRow
from tunery.data.sources.files import DataFile
from tunery.specs.registry import SPEECH_RECOGNITION

_RECORDINGS_NAMED = 10


@dataclass(frozen=True)
class Entry:
    place: str
    file: DataFile | None
    text: str = ""
    start: float | None = None
    seconds: float | None = None
    problem: str = ""
    """Why there is no file. It reads on from "3 recordings"."""


def collect(entries: Iterable[Entry], format: str, columns: dict[str, str], request: Request) -> Dataset:
    report, collector, is_table = request.report, Collector(SPEECH_RECOGNITION), bool(request.rows.names)
    report.noun, report.places_shown, examples, readable = "recording", _RECORDINGS_NAMED, 0, 0
    for entry, recording in in_order(_opened, entries):
        examples += 1
        readable += "problem" not in recording
        if problem := _problem_of(entry, recording, request.labelled):
            fate = "set aside" if request.labelled else "gave no text for"
            report.tally(f"{fate} {{rows}} {problem}", entry.place)
        # Each input has its line in the output, so none can be left out.
        if not (problem and request.labelled):
            collector.add(
                entry.place, {"audio": recording} | ({"text": entry.text} if request.labelled else {})
            )
        if not (is_table or request.labelled):
            request.rows.add(entry.place, {"audio": recording["name"]})
    if not (collector.entries and readable):
        otherwise = " If it is text after all, name its --task." * (is_table and request.task is None)
        raise report.error(f"no recording can be used: {' '.join(report.tallies())}{otherwise}")
    request.rows.format = format
    return Dataset(
        name=report.name,
        task=SPEECH_RECOGNITION,
        format=format,
        entries=collector.entries,
        digest=collector.digest(),
        examples=examples,
        warnings=report.warnings(),
        columns=columns,
        split=request.rows.split,
        splits=request.rows.splits,
        rows=None if request.labelled else request.rows,
    )


def _opened(entry: Entry) -> tuple[Entry, Recording]:
    if entry.file is None:
        return entry, unreadable(entry.place, entry.problem)
    try:
        return entry, recording_of(entry.file, content_of_file(entry.file), entry.start, entry.seconds)
    except BadRow as problem:
        return entry, unreadable(entry.file.name, f"that cannot be used: {str(problem).removesuffix('.')}")


def _problem_of(entry: Entry, recording: Recording, labelled: bool) -> str:
    if recording.get("is_silent"):
        return "with only silence"
    return recording.get("problem") or ("with no transcript" if labelled and not entry.text else "")
