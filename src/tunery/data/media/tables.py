"""Chooses among the tables that list a source's files."""

import re
from collections import defaultdict

from tunery.data.request import TRAIN, Request, split_named_in
from tunery.data.sources.files import DataFile
from tunery.data.sources.layout import leaving_out
from tunery.specs.errors import some

_USUAL = re.compile(
    r"_?(metadata|manifest|transcript(ion)?s?|labels?|annotations?"
    r"|train(ing)?|val(id(ation)?)?|dev|test)([ _-]labels?)?"
)


def one_of(files: list[DataFile], request: Request, kind: str) -> DataFile:
    """The one of the split that is wanted."""
    parts = defaultdict(list)
    shared = set.intersection(*({*enumerate(file.path.parts)} for file in files))
    for file in files:
        names = [name for level, name in enumerate(file.path.parts) if (level, name) not in shared]
        parts[next(filter(None, map(split_named_in, reversed(names))), None)].append(file)
    if len(parts) > 1:
        others = parts.pop(None, [])
        parts.setdefault(TRAIN, others)
        named = {str(split): part for split, part in parts.items() if part}
        files = named[request.choose_split(named)]
        leaving_out(others, [file for part in named.values() for file in part], request)
    usual = [file for file in files if is_usual(file)]
    if len(files) > 1 and len(usual) != 1:
        raise request.report.error(
            f"it holds several {kind}, and it is not clear which is meant: "
            f"{some(file.name for file in files)}. Choose one with --set data.files='{files[0].name}'."
        )
    return leaving_out(files, usual or files, request)[0]


def is_usual(file: DataFile) -> bool:
    return bool(_USUAL.fullmatch(file.path.stem.lower()))
