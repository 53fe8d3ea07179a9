"""A text file is one running text. To learn from it, its lines are joined again, into passages.

A passage is what is held out or trained on, and a model's windows never reach from one into the next.
"""

from collections.abc import Iterable, Iterator

from tunery.data.rows import Rows
from tunery.specs.records import Record

GOES_ON = "goes_on"
"""A record with this field does not end where its document does."""
# Long enough to fill a model's context, and yet many enough for a fair share to be held out.
_USUAL_NUMBER, _FEWEST, _SHORTEST, _LONGEST = 100, 20, 8_000, 32_000
_SHORTEST_CUT = 200


def passages(rows: Rows) -> Iterator[tuple[str, Record]]:
    total = sum(len(row["text"]) + 1 for _, row in rows.items)
    size = min(max(total // _USUAL_NUMBER, min(total // _FEWEST, _SHORTEST)), _LONGEST)
    return _joined(((place, row["text"]) for place, row in rows.items), size)


def _joined(lines: Iterable[tuple[str, str]], size: int) -> Iterator[tuple[str, Record]]:
    """Cuts between paragraphs where it can. Line breaks go with what follows, as tokenizers take them."""
    start, file, pieces, length, breaks = "", "", list[str](), 0, 0
    for place, line in lines:
        breaks += 1
        for piece in _cut(line, size):
            is_same_file = file == (file := place.rpartition("line ")[0])
            if pieces and (
                not is_same_file or length + len(piece) // 2 >= size * (1 if breaks > 1 else 1.25)
            ):
                yield start, {"text": "".join(pieces)} | ({GOES_ON: True} if is_same_file else {})
                pieces, length = [], 0
            pieces.append("\n" * breaks * bool(start and is_same_file) + piece)
            start, length, breaks = start if length else place, length + len(pieces[-1]), 0
    if pieces:
        yield start, {"text": "".join(pieces)}


def _cut(line: str, size: int) -> Iterator[str]:
    """A line that is longer than a passage is cut before a space, if it has one."""
    start, size = 0, max(size, _SHORTEST_CUT)
    while start < len(line):
        end = start + size
        space = line.rfind(" ", start + size // 2, end) if end < len(line) else -1
        yield line[start : (start := space if space > 0 else end)]
