"""Finds recordings and their transcripts: in a table or a manifest, or in a text file beside each."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tunery.data import limits, numbers
from tunery.data.audio.collecting import Entry, collect
from tunery.data.audio.recognition import audio_column
from tunery.data.audio.sound import require_libraries
from tunery.data.columns import Columns
from tunery.data.dataset import Dataset
from tunery.data.decoding import Text
from tunery.data.embedded import media_in, reference_in
from tunery.data.formats.detection import read_file
from tunery.data.media.references import RECORDINGS, References
from tunery.data.media.tables import is_usual, one_of
from tunery.data.names import NAMES, plain_name
from tunery.data.request import Request, split_named_in
from tunery.data.rows import BadRow, Report, Row, UnusableRow, quoted
from tunery.data.sources.files import DataFile, unpacked
from tunery.data.sources.layout import JSON, SOUNDS, TABLE, WORKBOOK, leaving_out, matching, without_clutter
from tunery.data.values import as_text
from tunery.specs.errors import InputError
from tunery.specs.registry import SPEECH_RECOGNITION

_MOST_TABLES, _ROWS_TRIED = 20, 200


def read_recordings(files: list[DataFile], request: Request) -> Dataset:
    """From a folder or an archive, or from one sound file."""
    if request.task not in (None, SPEECH_RECOGNITION):
        raise request.report.error(f"it holds recordings, and does not fit {request.task}.")
    _require_wanted(request)
    files = without_clutter({file.name: file for file in files}.values())
    sounds = [file for file in files if file.suffix in SOUNDS]
    pattern = request.options.files
    if not (asked := matching(files, pattern) if pattern else files):
        raise request.report.error(f"no file matches data.files, {quoted(pattern)}.")
    tables = [file for file in asked if file.suffix in (*TABLE, *JSON, *WORKBOOK, ".parquet")]
    tables.sort(key=lambda file: not is_usual(file))
    if not (tables := [file for file in tables[:_MOST_TABLES] if _lists_some(file, sounds, request)]):
        entries = _with_text_files(
            _one_part([file for file in asked if file.suffix in SOUNDS], request), files, request
        )
        return collect(entries, "recordings", {}, request)
    columns, references = _read(one_of(tables, request, "tables of recordings"), sounds, request)
    entries = _entries(columns, _column_in(columns, references) or "", references, request)

    def then_the_unlisted() -> Iterator[Entry]:
        yield from entries
        if len(tables) == 1 and not pattern:
            used = [file for file in sounds if not references.used.isdisjoint((file.name, file.on_disk))]
            leaving_out(sounds, used, request, "that it does not list")

    return collect(then_the_unlisted(), request.rows.format, columns.used, request)


def read_listed(request: Request) -> Dataset | None:
    """From rows that have been read. None if they are text after all."""
    columns = Columns(request, request.report, nested=False)
    audio, references = audio_column(columns), References([], request.table, RECORDINGS)
    if request.task is None and (audio is None or _only_describes_text(audio, columns, references)):
        return None
    # A cell that is no recording is then reported with its row.
    audio = audio or columns.find("audio") or (columns.names[0] if len(columns.names) == 1 else None)
    if audio is None:
        raise columns.missing("audio", SPEECH_RECOGNITION)
    _require_wanted(request)
    entries = _entries(columns, audio, references, request)
    return collect(entries, request.rows.format, columns.used, request)


def _only_describes_text(audio: str, columns: Columns, references: References) -> bool:
    """A table of calls or of episodes may say which recording each text came from."""
    if "audio" in columns.given:
        return False
    if columns.has("messages") or columns.has("prompt", "response"):
        return True
    are_here = references.finds_any(columns.values(audio)[:_ROWS_TRIED])
    if columns.find("label"):
        return not (are_here and columns.called("transcription", "transcript"))
    return not are_here and plain_name(audio).startswith(("source", "origin"))


def _require_wanted(request: Request) -> None:
    if not request.takes_media:
        raise request.report.error(
            f"it holds recordings, and this action does not apply to {SPEECH_RECOGNITION}. "
            "`tunery data inspect` finds the broken, the silent and the repeated ones."
        )
    require_libraries()


def _read(table: DataFile, sounds: list[DataFile], request: Request) -> tuple[Columns, References]:
    request.report.name += f"/{table.name}"
    with unpacked(table, request) as stream:
        read_file(table, stream, request)
    return Columns(request, request.report, nested=False), References(sounds, table, RECORDINGS)


def _column_in(columns: Columns, references: References) -> str | None:
    return audio_column(columns) or audio_column(columns, references.has)


def _lists_some(table: DataFile, sounds: list[DataFile], request: Request) -> bool:
    trial = replace(request, report=Report(request.report.name))
    trial.allow_unpacking(request.packed_bytes)
    try:
        return _column_in(*_read(table, sounds, trial)) is not None
    except InputError:
        if is_usual(table) or request.options.files:  # It must not be passed over for a fault in it.
            raise
        return False


def _entries(columns: Columns, audio: str, references: References, request: Request) -> Iterator[Entry]:
    text = _transcript_column(columns, audio) if request.labelled else None
    offset, duration, own_name = (
        next((name for name in columns.called(*names) if name != audio), "")
        for names in (("offset",), ("duration",), NAMES["file_name"])
    )
    offset, end = (offset, "") if offset else _start_and_end(columns, audio, request)
    columns.use(audio=audio, text=text or _named_transcripts(columns, audio))

    def entry_of(place: str, row: Row) -> Entry:
        try:
            file = references.file(row.get(audio), reference_in(row.get(own_name))[:4096] or place)
        except UnusableRow as reason:
            written = reference_in(row.get(audio))
            name = f"{place}: {quoted(written)}" if written and not media_in(written) else place
            return Entry(name, None, problem=str(reason))
        # Without an offset, a duration only describes the file.
        start = _seconds(row.get(offset), "offset")
        seconds = None if start is None else _seconds(row.get(duration), "duration") or None
        if start is not None and (last := _seconds(row.get(end), "end")) is not None:
            if last <= start:
                raise BadRow(f"it ends at {last:g} and starts at {start:g}. Put the two right.")
            seconds = last - start
        said = " ".join(as_text(row.get(text or ""), "transcript").split()) if text else ""
        return Entry(place if file.name == place else f"{place}: {file.name}", file, said, start, seconds)

    def entries() -> Iterator[Entry]:
        for place, row in request.rows.items:
            try:
                yield entry_of(place, columns.view(row))
            except BadRow as problem:
                raise request.report.error(str(problem), place) from None

    return entries()


def _start_and_end(columns: Columns, audio: str, request: Request) -> tuple[str, str]:
    """Where each row has a file of its own, they only say where it was cut from."""
    start, end = (next(iter(columns.called(one, f"{one}_time")), "") for one in ("start", "end"))
    if not (start and (end or columns.called("duration"))):
        return "", ""
    first = [columns.view(row).get(audio) for _, row in request.rows.items[:_ROWS_TRIED]]
    samples = (
        [name for name in map(reference_in, cells) if name] for cells in (first, columns.values(audio))
    )
    return (start, end) if any(len(set(names)) < 0.9 * len(names) for names in samples) else ("", "")


def _named_transcripts(columns: Columns, audio: str) -> str | None:
    named = (name for name in columns.called(*NAMES["transcript"]) if name != audio)
    return columns.given.get("text") or next(named, None)


def _transcript_column(columns: Columns, audio: str) -> str:
    if found := _named_transcripts(columns, audio):
        return found
    others = [name for name in columns.names if name != audio]
    likely = others if len(others) == 1 else [name for name in others if name in columns.texts]
    if not likely:
        raise columns.missing("text", SPEECH_RECOGNITION)
    columns.report.warn(
        f"took the transcripts from {quoted(likely[-1])}. To change that, set data.columns.text."
    )
    return likely[-1]


def _seconds(cell: object, what: str) -> float | None:
    if numbers.is_missing(cell):
        return None
    value = numbers.number_in(cell, "," if "," in str(cell) else ".")
    if value is None or not 0 <= value <= limits.MAX_AUDIO_SECONDS:
        raise BadRow(f"the {what} is {quoted(cell)}. Give seconds, from 0 to {limits.MAX_AUDIO_SECONDS:,}.")
    return value


def _one_part(sounds: list[DataFile], request: Request) -> list[DataFile]:
    parts = defaultdict(list)
    for file in sounds:
        parts[next(filter(None, map(split_named_in, file.path.parts[:-1])), "")].append(file)
    return parts[request.choose_split(parts)] if len(parts) > 1 and "" not in parts else sounds


def _with_text_files(sounds: list[DataFile], files: list[DataFile], request: Request) -> Iterator[Entry]:
    beside = {file.path.with_suffix(""): file for file in files if file.suffix in (".txt", ".lab")}
    if request.labelled and not any(sound.path.with_suffix("") in beside for sound in sounds):
        raise request.report.error(
            "its recordings have no transcripts. Add a metadata.csv with the columns file_name and "
            "transcription, or a .txt file of the same name beside each."
        )
    for sound in sounds:
        text = ""
        if request.labelled and (file := beside.get(sound.path.with_suffix(""))):
            request.report.file = file.name
            with suppress(InputError), unpacked(file, request) as stream:  # It then counts as having none.
                if stream.seek(0, 2) <= limits.MAX_ROW_CHARACTERS:
                    text = "".join(Text(stream, request.options.encoding, request.report).chunks())
            request.report.file = ""
        yield Entry(sound.name, sound, " ".join(text.split()))
