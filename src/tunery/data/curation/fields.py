"""What the stages read in each task's record, and how they change it without breaking its answers."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import pairwise
from typing import Any

from tunery.data import identity
from tunery.data.curation import masking
from tunery.data.origins import ORIGIN
from tunery.specs.curation import Secret
from tunery.specs.records import Record
from tunery.specs.registry import (
    CHAT,
    LANGUAGE_MODELING,
    PREFERENCE,
    QUESTION_ANSWERING,
    TEXT_TO_TEXT,
    TOKEN_CLASSIFICATION,
)

Change = Callable[[str], str]

_TURNS = ("messages", "prompt", "chosen", "rejected")
_MINUS = re.compile(r"- ?\d")


def parts(task: str, record: Record, count: int) -> list[str]:
    """The texts that must each be alike in a near duplicate. A shared system prompt or context is none."""
    if task in (CHAT, PREFERENCE):
        turns = record["messages" if task == CHAT else "prompt"]
        if task == CHAT:
            return [_said(turns, "user", "tool"), _said(turns, "assistant")]
        replies = (_said(record[name], "assistant") for name in ("chosen", "rejected"))
        return [_said(turns, "user", "tool", "assistant"), *replies]
    if task == LANGUAGE_MODELING:
        return [record["text"]]
    return [*identity.texts_of(task, record), ""][:count]


def part_count(task: str, has_pairs: bool) -> int:
    return {PREFERENCE: 3, CHAT: 2, QUESTION_ANSWERING: 2, TEXT_TO_TEXT: 2}.get(task, 1 + has_pairs)


def asked(task: str, texts: list[str]) -> str:
    """Of a record's parts, all that the model is given."""
    return texts[0] if task in (CHAT, PREFERENCE, TEXT_TO_TEXT) else "\n".join(texts)


def input_key(task: str, record: Record) -> int:
    if task == LANGUAGE_MODELING:
        # Blind to case and spacing as a row's key is, without making a string of every word.
        plain = unicodedata.normalize("NFC", record["text"]).casefold().encode().translate(None, b" \t\n\r")
        return int.from_bytes(hashlib.sha256(plain).digest()[:8])
    return identity.row_key(task, record) ^ (_digest(record["tools"]) if "tools" in record else 0)


def answer_key(task: str, record: Record) -> int:
    if task == LANGUAGE_MODELING:
        return 0
    if task == QUESTION_ANSWERING:
        return _digest(sorted({answer["text"] for answer in record["answers"]}))
    if task in (CHAT, PREFERENCE):
        turns = record["messages" if task == CHAT else "prompt"]
        replies = [turn for turn in turns if turn["role"] == "assistant"]
        return _digest([replies, record.get("chosen"), record.get("rejected")])
    if "labels" in record:
        return _digest(sorted(record["labels"]))
    return _digest(
        next((record[name] for name in ("label", "tags", "value", "target") if name in record), None)
    )


def group_key(task: str, record: Record) -> int:
    """What two records must have exactly in common, to be near duplicates."""
    if task == LANGUAGE_MODELING:
        return 0
    return _shared_key(task, record) ^ _digest(list(map(_signs, parts(task, record, 2))))


def _signs(text: str) -> list[str]:
    """They are no words, but an example may turn on one: 2+2 or 2*2, 5 or -5, C++ or C#."""
    signs = sorted(filter(_is_sign, set(text)))
    return [*signs, "-"] if _MINUS.search(text) else signs


@cache
def _is_sign(character: str) -> bool:
    return character in "*/#%" or unicodedata.category(character)[0] == "S"


def _shared_key(task: str, record: Record) -> int:
    if task in (CHAT, PREFERENCE):
        return _digest(
            [_said(record["messages" if task == CHAT else "prompt"], "system"), record.get("tools")]
        )
    if task == TOKEN_CLASSIFICATION:
        return _digest(
            [pair for pair in zip(record["tokens"], record["tags"], strict=True) if pair[1] != "O"]
        )
    return 0 if task == TEXT_TO_TEXT else answer_key(task, record)


def rewritten(task: str, record: Record, change: Change) -> Record:
    """With its prose changed. Labels, ids and a document's other columns stay."""
    if task == TOKEN_CLASSIFICATION:
        return record | {"tokens": [change(token) or token for token in record["tokens"]]}
    if task == QUESTION_ANSWERING:
        return _rewritten_context(record, change) | {"question": change(record["question"])}
    if task in (CHAT, PREFERENCE):
        return record | {
            name: [turn | {"content": change(turn["content"])} for turn in record[name]]
            for name in _TURNS
            if name in record
        }
    if task == TEXT_TO_TEXT:
        targets = list(map(change, identity.references_in(record)))
        return record | {"source": change(record["source"]), "target": targets if targets[1:] else targets[0]}
    names = ("text",) if task == LANGUAGE_MODELING else ("text", "text_pair")
    return record | {name: change(record[name]) for name in names if name in record}


class Masker:
    """Masks every text of a record but its id and its labels, and counts what it replaces."""

    def __init__(self, task: str, kinds: Collection[Secret]) -> None:
        self._task, self._kinds = task, kinds
        self.found = Counter[Secret]()

    def __call__(self, record: Record) -> Record:
        self.found = Counter()
        if self._task == TOKEN_CLASSIFICATION:
            return record | {"tokens": self._tokens(record["tokens"])}
        if self._task == QUESTION_ANSWERING:
            return self._context(record) | {"question": self._value(record["question"])}
        fixed = (ORIGIN, *(("id",) if self._task == LANGUAGE_MODELING else ("label", "labels", "value")))
        return {name: value if name in fixed else self._field(name, value) for name, value in record.items()}

    def _find(self, text: str) -> list[masking.Finding]:
        if found := masking.findings(text, self._kinds):
            self.found.update(finding.kind for finding in found)
        return found

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return masking.masked(value, found) if len(value) > 5 and (found := self._find(value)) else value
        if isinstance(value, list):
            return list(map(self._value, value))
        if isinstance(value, dict):
            return {
                k: item if k in ("id", "tool_call_id") else self._field(k, item) for k, item in value.items()
            }
        return value

    def _field(self, name: str, value: Any) -> Any:
        """Its name counts as the words before it, as in {"phone": "4155550132"}."""
        if not isinstance(value, str) or not masking.TELLING_NAME.search(name):
            return self._value(value)
        shift = len(before := f'{name}: "')
        found = [
            one._replace(start=one.start - shift, end=one.end - shift)
            for one in masking.findings(f'{before}{value}"', self._kinds)
            if one.start >= shift
        ]
        self.found.update(one.kind for one in found)
        return masking.masked(value, found)

    def _tokens(self, tokens: list[str]) -> list[str]:
        """Each token of a finding becomes a placeholder, so every tag keeps its word."""
        found, changed, start = self._find(" ".join(tokens)), [], 0
        for token in tokens:
            inside = [
                one._replace(start=max(one.start - start, 0), end=one.end - start)
                for one in found
                if one.start < start + len(token) and one.end > start
            ]
            changed.append(masking.masked(token, inside) if inside else token)
            start += len(token) + 1
        return changed

    def _context(self, record: Record) -> Record:
        """An answer that reaches into a finding grows to hold its whole placeholder."""
        found = self._find(record["context"])

        def moved(offset: int, is_end: bool) -> int:
            shift = 0
            for one in found:
                if one.start < offset < one.end:
                    return one.start + shift + is_end * len(one.placeholder)
                shift += len(one.placeholder) - (one.end - one.start) if one.end <= offset else 0
            return offset + shift

        return _with_context(record, masking.masked(record["context"], found), moved)


def _rewritten_context(record: Record, change: Change) -> Record:
    """Piece by piece between the answers' edges, so that it is known where each edge went."""
    context = record["context"]
    edges = {edge for one in record["answers"] for edge in (one["start"], one["start"] + len(one["text"]))}
    changed, offsets = "", {0: 0}
    for start, end in pairwise(sorted({0, len(context), *edges})):
        changed += change(context[start:end]) or context[start:end]
        offsets[end] = len(changed)
    return _with_context(record, changed, lambda offset, _: offsets[offset])


def _with_context(record: Record, context: str, moved: Callable[[int, bool], int]) -> Record:
    spans = ((moved(a["start"], False), moved(a["start"] + len(a["text"]), True)) for a in record["answers"])
    return record | {"context": context, "answers": [{"text": context[a:b], "start": a} for a, b in spans]}


def _said(turns: Iterable[Record], *roles: str) -> str:
    return "\n".join(
        turn["content"] + "".join(json.dumps(call["function"]) for call in turn.get("tool_calls", ()))
        for turn in turns
        if turn["role"] in roles
    )


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:8])
