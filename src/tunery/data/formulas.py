"""Keeps a CSV cell from running as a spreadsheet's formula, in a way that can be undone."""

import re

_RUNS_IN_A_SPREADSHEET = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?\s*")


def would_run(cell: str) -> bool:
    return bool(_RUNS_IN_A_SPREADSHEET.match(cell)) and not _NUMBER.fullmatch(cell)


def guarded(cell: str) -> str:
    """A cell that only looks guarded gets one more apostrophe, so that it comes back as it was."""
    return f"'{cell}" if would_run(cell.lstrip("'")) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and would_run(cell.lstrip("'")) else cell
