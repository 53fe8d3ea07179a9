"""The values of a JSON text, one at a time, so that a long list need never be in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tunery.data import limits
from tunery.data.rows import Report
from tunery.data.values import TOO_DEEP, TOO_LONG
from tunery.specs.errors import InputError

# Files joined end to end have a byte-order mark between their values.
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_A_ROW_ON_THE_NEXT_LINE = re.compile(r"[^\n]*\n\{[^\n]*\}\r?\n")
_DECODER = json.JSONDecoder(strict=False)
# Escapes and indentation make a row's text longer than the row.
LONGEST_ROW_TEXT = 8 * limits.MAX_ROW_CHARACTERS
_LONGEST_CUT_WORD = 12  # as in "\ud83d\ude0" and "-Infinit"


class Scanner:
    def __init__(self, chunks: Iterator[str], report: Report) -> None:
        self._chunks, self._report = chunks, report
        self._text, self._at = "", 0
        self.line = 1
        self._column = 0  # of the start of `_text`

    def next_character(self) -> str:
        """Moves to the start of the next value. Empty at the end of the text."""
        while True:
            gap = _BETWEEN_VALUES.match(self._text, self._at)
            self._move_to(gap.end() if gap else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip_character(self) -> None:
        self._at += 1

    def value(self, longest: int, place: str | None) -> Any:
        """Errors name `place`, or else the line of the fault itself."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                # At the end of what has been read, a number may go on.
                if end < len(self._text) - 2 or not self._read_more():
                    self._move_to(end)
                    return value
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self._text) - _LONGEST_CUT_WORD or "Unterminated" in error.msg
                if cut_short and len(self._text) - self._at > longest:
                    raise self._too_long(longest, place) from None
                if not (cut_short and self._read_more()):
                    raise self._invalid(error, place) from None
            except RecursionError:
                raise self._report.error(TOO_DEEP, place or f"line {self.line}") from None
            except ValueError:
                message = "a number has too many digits. Put it in quotes."
                raise self._report.error(message, place or f"line {self.line}") from None

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Doubles what is waiting, so that a long value is not parsed again for every chunk."""
        pieces, missing = [], max(len(self._text) - self._at, 1)
        while missing > 0 and (chunk := next(self._chunks, None)) is not None:
            pieces.append(chunk)
            missing -= len(chunk)
        if not pieces:
            return False
        self._column = self._column_of(self._at)
        self._text, self._at = "".join([self._text[self._at :], *pieces]), 0
        return True

    def _column_of(self, position: int) -> int:
        line_end = self._text.rfind("\n", 0, position)
        return position - line_end - 1 + (self._column if line_end < 0 else 0)

    def _too_long(self, longest: int, place: str | None) -> InputError:
        if longest == LONGEST_ROW_TEXT:
            return self._report.error(TOO_LONG, place)
        return self._report.error(
            f"it is one JSON object of more than {longest:,} characters, which is the limit. "
            "Save the examples as JSON Lines, or as a plain list."
        )

    def _invalid(self, error: json.JSONDecodeError, place: str | None) -> InputError:
        line = self.line + self._text.count("\n", self._at, error.pos)
        # A line that is cut short is only noticed on the next one.
        is_further_on = line > self.line + 1 and not _A_ROW_ON_THE_NEXT_LINE.match(self._text, self._at)
        place = place or f"line {line if is_further_on else self.line}"
        return self._report.error(
            f"this is not valid JSON ({error.msg.removesuffix(' at')} at line {line}, column "
            f"{self._column_of(error.pos) + 1}). JSON needs double quotes and closed brackets, and allows "
            "no comments or trailing commas.",
            place,
        )
