"""Finds pieces of a text that a chat model or Label Studio names."""

import json
import re
from contextlib import suppress
from typing import Any

from tunery.actions.annotate.kinds.kind import Region
from tunery.data.rows import BadRow, quoted

_SPACED = "[0-9A-Za-z\u00c0-\u052f\u1e00-\u1fff]"  # Latin, Greek and Cyrillic
_NOT_IN_A_WORD = f"(?!(?<={_SPACED}){_SPACED})"


def places_of(piece: str, text: str) -> list[tuple[int, int]]:
    """Its own spelling counts before another case, and whole words before parts of them."""
    if not (pattern := r"\s*".join(map(re.escape, piece.split()))):
        return []
    for form in (rf"(?<!\w){pattern}(?!\w)", rf"(?i)(?<!\w){pattern}(?!\w)"):
        if found := [match.span() for match in re.finditer(form, text)]:
            return found
    # Chinese, Japanese and Thai have no spaces between their words, and Korean and Arabic join some.
    return [match.span() for match in re.finditer(f"{_NOT_IN_A_WORD}{pattern}{_NOT_IN_A_WORD}", text)]


def span_of(region: Region, text: str) -> tuple[int, int]:
    """Older versions of Label Studio count an emoji as two characters."""
    value = region["value"]
    start, end, marked = int(value["start"]), int(value["end"]), value.get("text")
    if not 0 <= start < end:
        raise BadRow("a marked piece of text is empty. Remove it.")
    units = text.encode("utf-16-le")
    narrow = [len(units[: 2 * place].decode("utf-16-le", "ignore")) for place in (start, end)]
    for first, last in ((start, end), narrow):
        piece = text[first:last]
        if last <= len(text) and piece.strip() and (marked is None or _is_same(piece, str(marked))):
            return last - len(piece.lstrip()), first + len(piece.rstrip())
    raise BadRow(f"{quoted(marked)} is not where it was marked. Mark it again.")


def json_in(reply: str) -> Any:
    """None if it is no list or object, with or without a code fence around it."""
    bare = re.sub(r"\A```\w*|```\Z", "", reply.strip()).strip()
    with suppress(ValueError, RecursionError):
        return json.loads(bare) if bare.startswith(("[", "{")) else None
    return None


def _is_same(piece: str, marked: str) -> bool:
    return piece.split() in (marked.split(), marked.replace("\\n", "\n").split())
