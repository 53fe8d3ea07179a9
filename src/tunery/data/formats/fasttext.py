"""Lines that begin with their label: `__label__NAME` as fastText has it, or a bare one."""

import re
from collections.abc import Iterable

from tunery.data.request import Request

_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ?,)?")
_MARK = re.compile(r"(?:^|\s)__label__\S")


def looks_like_fasttext(head: list[str], may_be_table: bool) -> bool:
    filled = [line for line in head if line.strip()]
    # A header, or a comma straight after the label, makes it a table whose labels begin oddly.
    if not filled or (may_be_table and not re.match(r"\s*__label__[^\s,;]+\s", filled[0])):
        return False
    return sum(bool(_MARK.search(line)) for line in filled) > len(filled) / 2


def looks_label_first(head: list[str]) -> bool:
    """Lines such as "1 a fine film", whose first word keeps coming again."""
    firsts = [line.split(None, 1)[0] for line in head if len(line.split(None, 1)) == 2]
    is_marked = all(re.fullmatch(r"[-+]?\d+|[A-Z]+:\w+", word) for word in firsts)
    return len(firsts) >= 4 and is_marked and len(set(firsts)) <= len(firsts) / 2


def read_fasttext(lines: Iterable[str], request: Request) -> None:
    request.rows.format = "fasttext"
    for number, line in enumerate(lines, 1):
        labels, text = _LABEL.findall(line), _LABEL.sub("", line).strip()
        if text or labels:
            request.rows.add(
                f"line {number}", {"text": text, "label": labels[0] if len(labels) == 1 else labels}
            )


def read_label_first(lines: Iterable[str], request: Request) -> None:
    request.rows.format = "text"
    request.report.warn(
        "each line's first word was taken as its label. For plain text, add --task language-modeling."
    )
    for number, line in enumerate(lines, 1):
        if words := line.split(None, 1):
            request.rows.add(f"line {number}", {"text": "".join(words[1:]).rstrip(), "label": words[0]})
