"""Tables with a word and its tag in each row. A sentence ends at an empty row, or where its id changes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from tunery.data.formats.cells import Line
from tunery.data.formats.objects import add_sentence
from tunery.data.names import plain_name
from tunery.data.request import Request
from tunery.data.tags import are_entity_tags
from tunery.specs.data import RecordField
from tunery.specs.registry import TOKEN_CLASSIFICATION

_ID = re.compile(r"(sent(ence)?|doc(ument)?)(_?(id|idx|no|num\w*))?|id")


@dataclass(frozen=True)
class TokenColumns:
    token: int
    tag: int
    ids: list[int]
    """Together they tell one sentence from the next."""

    def read_sentences(self, body: Iterable[Line], unit: str, request: Request) -> None:
        words: list[tuple[str, str]] = []
        start, sentence = 0, ""
        for line in body:
            token, tag = _cell(line, self.token), _cell(line, self.tag)
            number = " ".join(_cell(line, column) for column in self.ids).strip()
            # Some files give the id in a sentence's first row alone.
            if not (token or tag) or number not in ("", sentence):
                add_sentence(f"{unit} {start}", words, request)
                words, sentence = [], number
            if token and not tag and request.labelled:
                raise request.report.error(
                    "this word has no tag. Tag a word outside any entity as O.", f"{unit} {line.number}"
                )
            if token:
                start = start if words else line.number
                words.append((token, tag))
            elif tag:
                request.report.tally("skipped {rows} with a tag and no word", f"{unit} {line.number}")
        add_sentence(f"{unit} {start}", words, request)


def token_columns(names: list[str], sample: list[Line], request: Request) -> TokenColumns | None:
    given = request.options.columns
    if request.task not in (None, TOKEN_CLASSIFICATION) or "label" in given:
        return None
    plain = [plain_name(name) for name in names]
    cells = [[_cell(line, column) for line in sample] for column in range(len(names))]
    named = [column for column, name in enumerate(plain) if name.removesuffix("s") in ("word", "token")]
    # Tags such as LOC could be classes, so they need the user's word, or a column called "word".
    may_be_bare = bool(named or request.task or "tags" in given)
    tagged = [
        column
        for column, values in enumerate(cells)
        if are_entity_tags(values)
        or (may_be_bare and values.count("O") > len(values) / 3 and " " not in "".join(values))
    ]
    if not tagged:
        return None
    tag = _given("tags", names, request, tagged[-1])
    ids = [column for column, name in enumerate(plain) if _ID.fullmatch(name) and _has_runs(cells[column])]
    wordy = [n for n, values in enumerate(cells) if n not in ids and not "".join(values).isdecimal()]
    token = _given("tokens", names, request, next((n for n in named + wordy if n not in tagged), -1))
    if token < 0 or sum(" " in word for word in cells[token]) > len(sample) / 5:
        return None
    ids = [_given("id", names, request, -1)] if "id" in given else ids
    if not ids and len(sample) > 100 and sample[-1].number - sample[0].number < len(sample):
        raise request.report.error(
            "it has a word and its tag in each row, but nothing marks where a sentence ends. Put an empty "
            "row after each, or name the column that numbers them with --set data.columns.id=NAME."
        )
    if len(tagged) > 1 and "tags" not in given:
        request.report.warn(f"the tags were taken from column {tag + 1}. For another, set data.columns.tags.")
    return TokenColumns(token, tag, ids)


def _has_runs(ids: list[str]) -> bool:
    """An id that changes with every row numbers the words."""
    return any(later in (earlier, "") for earlier, later in pairwise(ids))


def _given(field: RecordField, names: list[str], request: Request, otherwise: int) -> int:
    wanted = request.options.columns.get(field)
    if wanted is None:
        return otherwise
    for column, name in enumerate(names):
        if plain_name(str(wanted)) in (plain_name(name), str(column + 1)):
            return column
    raise request.report.error(f"data.columns.{field} names no column. Choose from: {', '.join(names)}.")


def _cell(line: Line, column: int) -> str:
    return line.cells[column].strip() if column < len(line.cells) else ""
