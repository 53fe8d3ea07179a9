"""Reads the rows to curate. A corpus flows through as it is read; any other data is read as for training."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Protocol

from tunery.data import limits
from tunery.data.audio.recognition import may_list_recordings
from tunery.data.columns import Columns
from tunery.data.curation import corpus
from tunery.data.dataset import Dataset
from tunery.data.formats.memory import read_memory
from tunery.data.images.recognition import may_hold_images
from tunery.data.names import NAMES, plain_name
from tunery.data.origins import ORIGIN
from tunery.data.provenance import MARKS, MODEL_LABELLED
from tunery.data.reading import TO_TRAIN, records_of
from tunery.data.request import Request
from tunery.data.rows import BadRow, Report, Row, Rows, quoted, too_many_rows
from tunery.data.sources.files import printable
from tunery.data.sources.layout import PAGES
from tunery.data.sources.walking import read_source
from tunery.data.token_shards import is_shard_folder
from tunery.data.values import TOO_LONG
from tunery.specs.curation import CurateSpec, Documents
from tunery.specs.errors import InputError, some
from tunery.specs.records import Record
from tunery.specs.registry import CORPUS_TASKS, LANGUAGE_MODELING, TASKS, kind_of
from tunery.storage.spool import Spool

_HEAD_ROWS, _HEAD_BYTES = 5_000, 1 << 21
_CHUNK_ROWS, _CHUNK_CHARACTERS = 4_000, 1 << 20
_WRAPPED_LINE = 100

Placed = tuple[str, Record]
Receiver = Callable[[list[Placed]], None]


class Begin(Protocol):
    def __call__(self, task: str, has_pairs: bool) -> Receiver:
        """Called once it is known what the data is. Returns what takes the chunks."""


@dataclass
class Intake:
    task: str = LANGUAGE_MODELING
    format: str = ""
    examples: int = 0
    documents: Documents | None = None
    warnings: list[str] = field(default_factory=list)


def read(source: Any, spec: CurateSpec, begin: Begin, splits: Sequence[str] = TO_TRAIN) -> Intake:
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if path == "":
        raise InputError("The path of the data is empty. Name a file or a folder.")
    if path and is_shard_folder(os.path.expanduser(path)):  # noqa: PTH111
        raise InputError(f"{path} holds token shards. Name the text that they were made from.")
    is_corpus = spec.documents or (path or "").lower().endswith(PAGES)
    task = spec.task or (LANGUAGE_MODELING if is_corpus else None)
    task = LANGUAGE_MODELING if task in CORPUS_TASKS else task and kind_of(task)
    name = "the data" if path is None else printable(os.path.basename(path.rstrip("/")) or path)  # noqa: PTH119
    request = Request(task, spec.data, True, splits, Report(name))
    request.rows = rows = _FlowingRows(request, spec.documents, begin)
    if path is None:
        read_memory(source, request)
    else:
        read_source(path, request, spec.documents)
    if not rows.names:
        raise request.report.error("there are no examples in it.")
    if spec.data.split and rows.split is None:
        raise request.report.error(f"it has no split {quoted(spec.data.split)}. Leave that setting out.")
    intake = rows.finish() or _read_examples(request, begin, is_written=splits == TO_TRAIN)
    if (others := [split for split in rows.splits if split != rows.split]) and not spec.data.split:
        setting = "data.split" if splits == TO_TRAIN else "eval.split"
        intake.warnings.append(
            f"{name}: only the {rows.split} part was read. For {some(others)}, set {setting}."
        )
    return intake


def _read_examples(request: Request, begin: Begin, *, is_written: bool) -> Intake:
    data = records_of(request)
    has_pairs = TASKS[data.task].reads_whole and any("text_pair" in record for record in data.records)
    chunks = _Chunks(begin(data.task, has_pairs))
    for entry, characters in zip(data.entries, data.digest.characters, strict=True):
        chunks.add(entry, int(characters))
    chunks.flush()
    warnings = list(data.warnings)
    if is_written and (left := _unused_columns(request, data)):
        warnings.append(
            f"{data.name}: the output holds only the fields of {data.task}, "
            f"and not {some(map(quoted, left))}."
        )
    return Intake(data.task, data.format, data.examples, None, warnings)


def _unused_columns(request: Request, data: Dataset) -> list[str]:
    if not data.columns or data.format == "squad":
        return []
    paths = [path for name in data.columns.values() for path in name.split(" + ")]
    used = {name.lower() for path in paths for name in (path, path.partition(".")[0])}
    folded_in = (*NAMES["history"], *NAMES["is_impossible"], plain_name(ORIGIN))
    folded_in += MARKS if MODEL_LABELLED in request.rows.names else ()
    return [
        name for name in request.rows.names if name.lower() not in used and plain_name(name) not in folded_in
    ]


class _Chunks:
    def __init__(self, receive: Receiver) -> None:
        self._receive, self._characters = receive, 0
        self._rows: list[Placed] = []

    def add(self, row: Placed, characters: int) -> None:
        self._rows.append(row)
        self._characters += characters
        if len(self._rows) >= _CHUNK_ROWS or self._characters >= _CHUNK_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        rows, self._rows, self._characters = self._rows, [], 0
        if rows:
            self._receive(rows)


class _FlowingRows(Rows):
    """Holds the first rows, as any reader's do. If they are a corpus's, it passes them and all others on."""

    def __init__(self, request: Request, documents: Documents | None, begin: Begin) -> None:
        super().__init__(request.report)
        self._request, self._documents, self._begin = request, documents, begin
        self._has_decided = False
        self._flow: _Flow | None = None

    def add(self, place: str, row: Row) -> None:
        if self._flow:
            self._flow.add(self._report.located(place), row, self._report.file)
            return
        super().add(place, row)
        if not self._has_decided and (len(self.items) >= _HEAD_ROWS or self.items.size >= _HEAD_BYTES):
            self._decide()

    def finish(self) -> Intake | None:
        if not self._has_decided:
            self._decide()
        if not self._flow:
            return None
        examples, documents = self._flow.finish(), self._documents if self.format == "text" else None
        if self._documents and self.format not in ("text", "folder"):
            self._report.warn("documents has no effect, as this is not plain text.")
        documents = "files" if self.format == "folder" else documents
        return Intake(LANGUAGE_MODELING, self.format, examples, documents, self._report.warnings())

    def _decide(self) -> None:
        self._has_decided = True
        if may_list_recordings(self._request):
            from tunery.data.audio.reading import read_listed

            read_listed(self._request)  # It refuses recordings.
        if may_hold_images(self._request):
            from tunery.data.images.reading import read_table

            read_table(self._request)  # It refuses images.
        if (
            build := corpus.builder(self._request, Columns(self._request, self._report, nested=False))
        ) is None:
            return
        if self.format == "text" and self._documents is None:
            self._documents = "paragraphs" if _is_wrapped([row["text"] for _, row in self.items]) else "lines"
        joins = self.format == "text" and self._documents == "paragraphs"
        chunks = _Chunks(self._begin(LANGUAGE_MODELING, False))
        self._flow = _Flow(build, chunks, self._report, is_text=self.format == "text", joins=joins)
        head, self.items = self.items, Spool()
        for place, row in head:
            self._flow.add(place, row, place.rpartition(", line ")[0])


class _Flow:
    def __init__(
        self, build: Callable[[Row], Record], chunks: _Chunks, report: Report, *, is_text: bool, joins: bool
    ) -> None:
        self._build, self._chunks, self._report, self._is_text, self._joins = (
            build,
            chunks,
            report,
            is_text,
            joins,
        )
        self._paragraph: list[str] = []
        self._place = self._file = ""
        self._characters = self._examples = self._usable = 0

    def add(self, place: str, row: Row, file: str) -> None:
        is_gap = self._is_text and not row.get("text", "").strip()
        if is_gap or file != self._file:
            self._end_paragraph()
        self._file = file
        if self._joins and not is_gap:
            self._place = self._place if self._paragraph else place
            self._paragraph.append(row.get("text", ""))
            self._characters += len(self._paragraph[-1]) + 1
            if self._characters > limits.MAX_ROW_CHARACTERS:
                raise self._error(f"{TOO_LONG} Or set documents=lines.", self._place)
        elif not is_gap:
            self._pass_on(place, row)

    def finish(self) -> int:
        self._end_paragraph()
        self._chunks.flush()
        if not self._usable:
            raise self._report.error(
                "no row has any text. Name its column with --set data.columns.text=NAME."
            )
        return self._examples

    def _end_paragraph(self) -> None:
        if self._paragraph:
            self._pass_on(self._place, {"text": "\n".join(self._paragraph)})
            self._paragraph, self._characters = [], 0

    def _pass_on(self, place: str, row: Row) -> None:
        self._examples += 1
        if self._examples > limits.MAX_ROWS:
            raise self._report.error(too_many_rows())
        try:
            record = self._build(row)
        except BadRow as problem:
            raise self._error(str(problem), place) from None
        if not record["text"] or record["text"].isspace():
            # The place already names its file.
            file, self._report.file = self._report.file, ""
            self._report.tally("set aside {rows} with no text", place)
            self._report.file = file
            return
        self._usable += 1
        self._chunks.add((place, record), sum(map(_size, record.values())))

    def _error(self, message: str, place: str) -> InputError:
        return InputError(f"{self._report.name}, {place}: {message}")


def _size(value: object) -> int:
    return len(value) if isinstance(value, str) else len(str(value))


def _is_wrapped(lines: list[str]) -> bool:
    """Whether short lines stand in blocks between blank ones, as in a book or a play."""
    filled = [len(line) for line in lines if line.strip()]
    blocks = sum(
        bool(line.strip()) and not before.strip() for before, line in zip(["", *lines], lines, strict=False)
    )
    return blocks > 2 and median(filled) < _WRAPPED_LINE and len(filled) < 50 * blocks
