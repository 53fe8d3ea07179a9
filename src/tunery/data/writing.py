"""Writes records or rows in the format that a file's name asks for. The file is whole, or not there."""

import csv
import gzip
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

from tunery.data import formulas
from tunery.data.origins import ORIGIN
from tunery.data.provenance import MODEL_LABELLED
from tunery.specs.errors import InputError, count, suggest
from tunery.specs.records import Record
from tunery.storage.files import new_file
from tunery.storage.spool import Mapped, Spool

TABLES = (".csv", ".tsv", ".xlsx")
FORMATS = (".jsonl", ".jsonl.gz", ".json", *TABLES, ".parquet", ".conll")

_EXCEL_ROWS, _EXCEL_CELL_CHARACTERS = 1_048_576, 32_767
_ROWS_IN_A_BATCH = 4096
_LOST_IN_CONLL = {
    ORIGIN: "augmented copies, so a split of it would leak",
    MODEL_LABELLED: "model-labelled, so nothing will warn of a score on them",
}
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def format_of(path: Path, allowed: Sequence[str] = FORMATS) -> str:
    if found := next((ending for ending in allowed if path.name.lower().endswith(ending)), None):
        return found
    raise InputError(
        f"The ending of {path.name} does not say how to write it. {suggest(path.suffix, allowed)}"
    )


def write_records(path: Path, records: Sequence[Record]) -> list[str]:
    """Returns warnings. Images and recordings go into the file itself."""
    format = format_of(path)
    held = [records[0].get(name) for name in ("image", "audio")] if records else []
    if any(isinstance(file, dict) and "sha256" in file for file in held):
        from tunery.data.media import standalone

        if held[1]:
            from tunery.data.audio.recordings import cut_out

            records = Mapped(records, lambda record: record | {"audio": cut_out(record["audio"])})
        if format == ".parquet":
            with new_file(path) as file:
                standalone.write_parquet(file, records)
            return []
        records = standalone.as_text(records, path, format in TABLES)
    if format in (*TABLES, ".parquet"):
        names = list(dict.fromkeys(name for record in records for name in record))
        if format in TABLES:
            return write_table(path, names, ([record.get(name) for name in names] for record in records))
    with new_file(path) as file:
        if format == ".parquet":
            _write_parquet(file, names, records)
        elif format == ".jsonl.gz":
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                packed.writelines(line.encode() for line in _json_lines(records))
        else:
            lines = {".jsonl": _json_lines, ".json": _json_list, ".conll": _conll}[format](records)
            file.writelines(line.encode() for line in lines)
    lost = _LOST_IN_CONLL if format == ".conll" else {}
    return [
        f"{path.name} cannot say which rows are {what}."
        for mark, what in lost.items()
        if any(record.get(mark) for record in records)
    ]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """No cell becomes a formula. Returns warnings."""
    format = format_of(path, TABLES)
    with new_file(path) as file:
        if format == ".xlsx":
            _write_workbook(file, chain([header], rows), path.name)
            return []
        guarded = _write_delimited(file, chain([header], rows), "," if format == ".csv" else "\t")
    advice = "so that no spreadsheet runs them as formulas. tunery reads them back as they were."
    return [f"{path.name}: put an apostrophe before {count(guarded, 'cell')}, {advice}"] if guarded else []


def require_fit_for_excel(rows: Iterable[Sequence[Any]], name: str) -> None:
    for number, row in enumerate(rows, 1):
        _require_fit(number, map(_cell, row), name)


def json_line(record: Record) -> str:
    text = _ENCODER.encode(record)
    # Some readers would end a line at these characters.
    return text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n"


def _json_lines(records: Iterable[Record]) -> Iterator[str]:
    return map(json_line, records)


def _json_list(records: Iterable[Record]) -> Iterator[str]:
    yield "["
    for number, line in enumerate(_json_lines(records)):
        yield (",\n" if number else "\n") + line[:-1]
    yield "\n]\n"


def _conll(records: Iterable[Record]) -> Iterator[str]:
    for number, record in enumerate(records, 1):
        if "tags" not in record:
            raise InputError("Only tagged words can be written as CoNLL. Write a .jsonl file instead.")
        for token, tag in zip(record["tokens"], record["tags"], strict=True):
            if token != token.strip() or not token or re.search(r"[\t\n\r]|^-DOCSTART-$", token):
                raise InputError(f"CoNLL cannot hold the word {token!r} of sentence {number}. Write .jsonl.")
            yield f"{token}\t{tag}\n"
        yield "\n"


def _cell(value: Any) -> str | int | float:
    if isinstance(value, str) or type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _write_delimited(file: IO[bytes], rows: Iterable[Sequence[Any]], separator: str) -> int:
    """Returns how many cells had to be guarded."""
    safe: Spool[list[str]] = Spool()
    guarded, is_ascii = 0, True
    for row in rows:
        cells = [str(_cell(value)) for value in row]
        safe.append(written := list(map(formulas.guarded, cells)))
        guarded += sum(map(str.__ne__, cells, written))
        is_ascii = is_ascii and all(map(str.isascii, cells))
    # Without a byte-order mark, Excel garbles every accent.
    text = io.TextIOWrapper(file, encoding="utf-8" if is_ascii else "utf-8-sig", newline="")
    csv.writer(text, delimiter=separator).writerows(safe)
    text.detach()
    return guarded


def _write_workbook(file: IO[bytes], rows: Iterable[Sequence[Any]], name: str) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(rows):
            cells = [_cell(value) for value in row]
            _require_fit(number + 1, cells, name)
            for column, cell in enumerate(cells):
                # Excel keeps 15 digits, and an id needs all of its own.
                if not isinstance(cell, str) and abs(cell) < 1e15:
                    sheet.write_number(number, column, cell)
                elif str(cell).startswith("<r>") and str(cell).endswith("</r>"):
                    # The library would take this for its own markup, and write it unescaped.
                    sheet.write_rich_string(number, column, "<", "r", str(cell)[2:])
                elif cell != "":
                    sheet.write_string(number, column, str(cell))


def _require_fit(number: int, cells: Iterable[str | int | float], name: str) -> None:
    if number > _EXCEL_ROWS:
        raise InputError(f"{name}: Excel holds only {_EXCEL_ROWS:,} rows. Write a .csv or .jsonl file.")
    if any(isinstance(cell, str) and len(cell) > _EXCEL_CELL_CHARACTERS for cell in cells):
        raise InputError(
            f"{name}, row {number}: Excel holds only {_EXCEL_CELL_CHARACTERS:,} characters in a cell. "
            "Write a .csv or .jsonl file."
        )


def _kinds_of_columns(records: Iterable[Record]) -> dict[str, frozenset[type]]:
    kinds: defaultdict[str, set[type]] = defaultdict(set)
    for record in records:
        for name, value in record.items():
            if value is not None:
                kinds[name].add(str if isinstance(value, int) and abs(value) >> 63 else type(value))
    return {name: frozenset(found) for name, found in kinds.items()}


def _write_parquet(file: IO[bytes], names: list[str], records: Sequence[Record]) -> None:
    """Messages and tools have no one shape, so they are stored as JSON text."""
    import pyarrow as pa
    from pyarrow import parquet

    answer = pa.struct({"text": pa.string(), "start": pa.int64()})
    lists = {"tokens": pa.list_(pa.string()), "tags": pa.list_(pa.string()), "answers": pa.list_(answer)}
    # A document's other columns may hold anything, under any name.
    lists = {} if "text" in names else lists
    plain: dict[frozenset[type], Any] = {frozenset([int]): pa.int64(), frozenset([bool]): pa.bool_()}
    plain |= {frozenset([float]): pa.float64(), frozenset([int, float]): pa.float64()}
    kinds = _kinds_of_columns(records) if "text" in names else {}
    typed = lists | {name: plain[found] for name, found in kinds.items() if found in plain}
    schema = pa.schema({name: typed.get(name, pa.string()) for name in names})
    with parquet.ParquetWriter(file, schema) as writer:
        for start in range(0, len(records), _ROWS_IN_A_BATCH):
            batch = [
                {
                    name: value if name in typed or value is None else str(_cell(value))
                    for name, value in record.items()
                }
                for record in records[start : start + _ROWS_IN_A_BATCH]
            ]
            writer.write_table(pa.Table.from_pylist(batch, schema))
