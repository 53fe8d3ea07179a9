"""Finds the words of a record that may change, and changes them so that its tags and answers stay right."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tunery.data.identity import references_in
from tunery.specs.records import Record
from tunery.specs.registry import CHAT, PREFERENCE, QUESTION_ANSWERING, TEXT_TO_TEXT, TOKEN_CLASSIFICATION

Span = tuple[int, int]

_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0981-\u0dff"
# Where no spaces part the words, any two characters count as one.
UNSPACED_WORD = re.compile(f"[{_UNSPACED}]{{2}}")
_WORD = re.compile(rf"({UNSPACED_WORD.pattern})|(?:[^\W\d_{_UNSPACED}]|[{_MARKS}]|(?<=\w)['’](?=\w))+")
_CODE_OR_RUN = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`|[!-~\u00c0-\u024f]+|\d+", re.DOTALL)
_NOT_PROSE = re.compile(r"[\d`@#/\\_=<>\[\]{}]|\w\.\w")
_SHORTEST_WORD = 4
NEGATIONS = frozenset(
    {"no", "not", "nor", "none", "never", "cannot", "neither", "nobody", "nothing", "nowhere", "without"}
)


class Edit(NamedTuple):
    place: str | int
    """Of its text, as `Prose` has it."""
    start: int
    end: int
    new: str


@dataclass(frozen=True)
class Prose:
    """One text of a record."""

    place: str | int
    """The name of its field, or the number of its turn."""
    text: str
    marked: Sequence[Span] = ()
    """Its entities, or its answers."""

    def literals(self) -> list[Span]:
        """Numbers, code, addresses and placeholders, which mean something only as they are."""
        return [found.span() for found in _CODE_OR_RUN.finditer(self.text) if _NOT_PROSE.search(found[0])]

    def free_words(self, spared: frozenset[str]) -> Iterator[Edit]:
        """Each as an edit that changes nothing. One letter can turn a short word into its opposite."""
        is_fixed = bytearray(len(self.text))
        for start, end in (*self.marked, *self.literals()):
            is_fixed[start:end] = b"\1" * (end - start)
        for found in _WORD.finditer(self.text):
            word = found[0].casefold()
            is_plain = found[1] or (len(found[0]) >= _SHORTEST_WORD and not {"'", "’"} & set(word))
            is_kept = word in spared or word in NEGATIONS or 1 in is_fixed[found.start() : found.end()]
            if is_plain and not is_kept:
                yield Edit(self.place, *found.span(), found[0])


def prose_of(task: str, record: Record) -> list[Prose]:
    """Of a conversation, only what the user says."""
    if task == TOKEN_CLASSIFICATION:
        words = zip(_starts(record["tokens"]), record["tokens"], record["tags"], strict=False)
        entities = [(start, start + len(token)) for start, token, tag in words if tag != "O"]
        return [Prose("tokens", " ".join(record["tokens"]), entities)]
    if task == QUESTION_ANSWERING:
        answers = [(answer["start"], answer["start"] + len(answer["text"])) for answer in record["answers"]]
        return [Prose("question", record["question"]), Prose("context", record["context"], answers)]
    if task in (CHAT, PREFERENCE):
        turns = enumerate(record[_turns_field(task)])
        return [Prose(number, turn["content"]) for number, turn in turns if turn["role"] == "user"]
    return [Prose(name, record[name]) for name in ("text", "text_pair", "source") if name in record]


def words_in(text: str) -> list[str]:
    return [found[0] for found in _WORD.finditer(text)]


def echoed(task: str, record: Record) -> frozenset[str]:
    """The words of replies, calls and targets. If the input's changed, they would be made up."""
    if task == TEXT_TO_TEXT:
        return frozenset(word.casefold() for text in references_in(record) for word in words_in(text))
    if task not in (CHAT, PREFERENCE):
        return frozenset()
    turns = [turn for name in (_turns_field(task), "chosen") for turn in record.get(name, ())]
    said = (
        f"{turn['content']} {json.dumps(turn.get('tool_calls', ''), ensure_ascii=False)}"
        for turn in turns
        if turn["role"] == "assistant"
    )
    return frozenset(word.casefold() for text in said for word in words_in(text))


def drawn_words(words: Sequence[Edit], share: float, draws: np.random.Generator) -> list[Edit]:
    """That share of them on average, but at least one; in their order."""
    number = min(max(int(share * len(words) + draws.random()), 1), len(words))
    return [words[index] for index in np.sort(draws.choice(len(words), number, replace=False))]


def edited(task: str, record: Record, edits: Sequence[Edit]) -> Record:
    """The edits of each text are in order and apart, and touch nothing that is marked."""
    record = dict(record)
    for place in dict.fromkeys(edit.place for edit in edits):
        own = [edit for edit in edits if edit.place == place]
        if isinstance(place, int):
            turns = record[_turns_field(task)] = list(record[_turns_field(task)])
            turns[place] = turns[place] | {"content": _applied(turns[place]["content"], own)}
        elif place == "tokens":
            record[place] = _edited_tokens(record[place], own)
        else:
            record[place] = _applied(record[place], own)
        if place == "context":
            record["answers"] = [one | {"start": _moved(one["start"], own)} for one in record["answers"]]
    return record


def _applied(text: str, edits: Sequence[Edit]) -> str:
    pieces, done = [], 0
    for edit in edits:
        pieces += [text[done : edit.start], edit.new]
        done = edit.end
    return "".join(pieces) + text[done:]


def _moved(offset: int, edits: Sequence[Edit]) -> int:
    return offset + sum(len(edit.new) - (edit.end - edit.start) for edit in edits if edit.end <= offset)


def _edited_tokens(tokens: list[str], edits: Sequence[Edit]) -> list[str]:
    changed, starts = list(tokens), _starts(tokens)
    for edit in reversed(edits):
        index = bisect_right(starts, edit.start) - 1
        token, start = changed[index], starts[index]
        changed[index] = token[: edit.start - start] + edit.new + token[edit.end - start :]
    return changed


def _starts(tokens: list[str]) -> list[int]:
    return list(accumulate((len(token) + 1 for token in tokens), initial=0))


def _turns_field(task: str) -> str:
    return "messages" if task == CHAT else "prompt"
