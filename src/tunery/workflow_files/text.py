"""Text that knows where each of its lines came from, so that an error can point into the user's file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tunery.specs.errors import InputError


@dataclass(frozen=True)
class Text:
    path: Path
    content: str
    origins: Sequence[int] = ()
    """Of rendered text: for each line, the number of the file's line that made it."""

    @cached_property
    def lines(self) -> list[str]:
        return self.content.split("\n")

    def origin(self, line: int) -> int:
        """The number in the file of a line of this text. Both count from 1."""
        # A parser that ran out of text points past the end.
        line = min(line, len(self.lines) - self.content.endswith("\n"))
        return self.origins[line - 1] if self.origins else line

    def where(self, line: int | None) -> str:
        return str(self.path) if line is None else f"{self.path}, line {self.origin(line)}"

    def error(self, line: int | None, message: str) -> InputError:
        return InputError(f"{self.where(line)}: {message}")
