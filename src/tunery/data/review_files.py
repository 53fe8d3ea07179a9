"""The files that `data annotate` writes beside its output, for a person to work in."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from tunery.specs.errors import InputError
from tunery.storage.outputs import require_new_file

INFIX = ".to-review"
ENDINGS = {"csv": ".csv", "xlsx": ".xlsx", "label-studio": ".json", "console": ".console"}
CONFIG_ENDING = ".xml"
RESULT_FIELDS = ("review_file", "review_config")
_SAME_SECONDS = 2
"""Some file systems keep no finer dates."""


def beside(out: Path, ending: str) -> Path:
    """The name keeps the output's own ending, or X.csv and X.jsonl would share a review file."""
    return out.with_name(f"{out.name}{INFIX}{ending}")


def is_one(name: str, neighbours: Iterable[str]) -> bool:
    return INFIX in name and name.rpartition(INFIX)[0] in neighbours


def require_room(out: Path, sources: Iterable[object], overwrite: bool) -> None:
    for source in sources:
        require_new_file(out, source, overwrite)
    if len(beside(out, ".earlier-1.console").name.encode(errors="replace")) > 240:
        raise InputError(f"The name {out.name[:60]}… is too long. Choose a shorter --out.")


def clear_away(out: Path) -> list[str]:
    """Call it before `out` is replaced. A file with another date may hold hours of work, and stays."""
    written, warnings = out.stat().st_mtime if out.is_file() else -math.inf, []
    for ending in ENDINGS.values():
        if (path := beside(out, ending)).is_file() and abs(path.stat().st_mtime - written) > _SAME_SECONDS:
            names = (beside(out, f".earlier-{number}{ending}") for number in count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            warnings.append(f"{path.name} may hold someone's work, so it was kept as {kept.name}.")
        path.unlink(missing_ok=True)
    beside(out, CONFIG_ENDING).unlink(missing_ok=True)
    return warnings


def date_like(out: Path, review: str | None) -> None:
    """Call it once `out` is written. The shared date tells `clear_away` that nobody has saved either."""
    if review:
        with suppress(OSError):
            os.utime(review, (out.stat().st_mtime,) * 2)
