"""Picks the reader for a file, from its content first and its extension second."""

import os
from difflib import get_close_matches
from pathlib import Path

from tunery.data.dataset import LANGUAGE_MODELING, TOKEN_CLASSIFICATION
from tunery.data.decoding import read_text
from tunery.data.formats.conll import looks_like_conll, read_conll
from tunery.data.formats.json_text import looks_like_json, read_json
from tunery.data.formats.objects import rows_from_values
from tunery.data.formats.table import find_separator, read_table
from tunery.data.limits import MAX_ROW_CHARACTERS
from tunery.data.names import is_known_name
from tunery.data.rows import Report, Rows
from tunery.data.values import TOO_LONG
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError

_JSON = (".json", ".jsonl", ".ndjson")
_CONLL = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_TABLE = (".csv", ".tsv", ".tab", ".psv")


def read_file(path: Path, task: str | None, options: DataOptions, labelled: bool, report: Report) -> Rows:
    _require_existing(path)
    text = read_text(path, options.encoding, report)
    if not text.strip():
        raise report.error("the file is empty.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    one_input_a_line = suffix == ".txt" and not labelled
    if suffix in _JSON or (looks_like_json(text) and not one_input_a_line):
        return read_json(text, task, report)

    lines = _lines(text, report)
    may_be_conll = task == TOKEN_CLASSIFICATION or (task is None and not options.separator)
    if suffix in _CONLL or (may_be_conll and looks_like_conll(lines)):
        return read_conll(lines, options, labelled, report)
    if suffix in _TABLE or (not one_input_a_line and _looks_like_table(lines, task, options, report)):
        return read_table(lines, options, labelled, report)
    placed = ((f"line {number}", line.rstrip()) for number, line in enumerate(lines, 1))
    return rows_from_values("text", placed, None if labelled else task, report)


def _require_existing(path: Path) -> None:
    # Unlike Path.exists, this answers False for a name that is too long or holds a NUL.
    if os.path.exists(path):  # noqa: PTH110
        return
    try:
        close = get_close_matches(path.name, [other.name for other in path.parent.iterdir()], n=1)
    except (OSError, ValueError):
        close = []
    advice = f"Did you mean {path.with_name(close[0])}?" if close else "Check the path."
    raise InputError(f"There is no file at {str(path)[:300]}. {advice}")


def _lines(text: str, report: Report) -> list[str]:
    # Not splitlines(), which also breaks at characters that may stand inside a text.
    lines = text.removesuffix("\n").split("\n")
    for index, line in enumerate(lines):
        if len(line) > MAX_ROW_CHARACTERS:
            raise report.error(TOO_LONG, f"line {index + 1}")
        if "\0" in line:
            lines[index] = line.replace("\0", "\ufffd")
            report.tally("replaced NULs with U+FFFD in {rows}", f"line {index + 1}")
    return lines


def _looks_like_table(lines: list[str], task: str | None, options: DataOptions, report: Report) -> bool:
    if task == LANGUAGE_MODELING:
        return False
    if options.separator or options.columns or options.header is not None:
        return True
    separator = find_separator(lines, options, report)
    if separator is None:
        return False
    # Prose is full of commas, so they count only under a header or where a table is expected.
    has_header = any(is_known_name(cell) for cell in lines[0].split(separator))
    return separator != "," or has_header or task is not None
