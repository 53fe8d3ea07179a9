"""Entity tags in any of the usual schemes, as IOB2."""

import re
from collections.abc import Iterable

from tunery.data.rows import BadRow, quoted

_PREFIXED = re.compile(r"([BIESLUM])[-_](.+)", re.IGNORECASE)
_UNTYPED = "ENTITY"


def is_prefixed_tag(tag: str) -> bool:
    return bool(re.fullmatch(r"[BIESLUM]-[^\W\d]\S*", tag))


def are_entity_tags(cells: Iterable[str]) -> bool:
    tags = set(cells) - {""}
    if "o" in tags:
        tags = set(map(str.upper, tags))
    return "O" in tags and len(tags) > 1 and all(tag == "O" or is_prefixed_tag(tag) for tag in tags)


def to_iob2(tags: list[str]) -> list[str]:
    """Converts IO, IOB1, BIOES and BILOU, and leaves IOB2 as it is."""
    converted = []
    open_type = None
    for tag in map(str.strip, tags):
        if tag in ("O", "o"):
            converted.append("O")
            open_type = None
            continue
        prefix, entity_type = _parts(tag)
        continues = entity_type == open_type and prefix in "IMEL"
        converted.append(f"{'I' if continues else 'B'}-{entity_type}")
        open_type = None if prefix in "ELSU" else entity_type
    return converted


def _parts(tag: str) -> tuple[str, str]:
    if match := _PREFIXED.fullmatch(tag):
        return match[1].upper(), match[2]
    if tag in ("B", "I", "E", "S"):
        return tag, _UNTYPED
    if not any(map(str.isalpha, tag)) or tag in ("B-", "I-"):
        raise BadRow(f"{quoted(tag)} is not a tag. Write tags by name, as in B-PER, I-PER and the letter O.")
    return "I", tag
