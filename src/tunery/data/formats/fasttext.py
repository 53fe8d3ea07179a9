"""Lines as fastText has them: `__label__NAME`, then the text."""

import re
from collections.abc import Iterable

from tunery.data.request import Request

_LEADING = re.compile(r"\s*__label__(\S+)(?:\s+(?:, )?|$)")
_MARK = re.compile(r"(?:^|\s)__label__\S")


def looks_like_fasttext(head: list[str]) -> bool:
    filled = [line for line in head if line.strip()]
    # With a comma straight after its label, a line is a row of a CSV file.
    marked = sum(bool(_MARK.search(line)) and not re.match(r"__label__\S*[,;]", line) for line in filled)
    return marked > len(filled) / 2


def read_fasttext(lines: Iterable[str], request: Request) -> None:
    request.rows.format = "fasttext"
    for number, line in enumerate(lines, 1):
        labels, start = [], 0
        while found := _LEADING.match(line, start):
            labels.append(found[1])
            start = found.end()
        text = line[start:].strip()
        # fastText takes labels after the text too.
        if not labels and (last := _MARK.search(text)):
            words = text[last.start() :].split()
            if all(word.startswith("__label__") for word in words):
                text, labels = text[: last.start()].strip(), [word[9:] for word in words]
        if text or labels:
            request.rows.add(
                f"line {number}", {"text": text, "label": labels[0] if len(labels) == 1 else labels}
            )
