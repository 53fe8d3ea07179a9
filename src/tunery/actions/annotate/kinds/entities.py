"""The entities of a sentence. In a cell they read as: I love [[New York|city]]."""

import json
import re
from collections.abc import Iterable
from itertools import accumulate

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds.kind import Kind, Region, unshared
from tunery.actions.annotate.kinds.spans import json_in, places_of, span_of
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.rows import BadRow, quoted
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.records import Prediction, Record
from tunery.tasks.token_classification.entities import Entity, entities_in, tags_for

_MARKED = re.compile(r"\[\[((?:(?! \[\[).){1,2000}?)\|([^|\[\]]{1,200})\]\]", re.DOTALL)


class Entities(Kind):
    field, control = "tags", ("Labels", "Label")
    modes = ("tuned", "few-shot", "endpoint", "check", "merge")

    def says_something(self, record: Record) -> bool:
        return bool(self.names_in(record))

    def names_in(self, record: Record) -> list[str]:
        return [entity.label for entity in entities_in(record.get("tags", ()))]

    def shown(self, record: Record) -> dict[str, str]:
        return {"text": " ".join(record["tokens"])}

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        found = [one for one in entities_in(prediction["tags"]) if one.label in (spec.labels or [one.label])]
        return Guess({"tags": tags_for(found, len(record["tokens"]))}, prediction["score"])

    def difference(self, one: Record, other: Record) -> float:
        first, second = set(entities_in(one["tags"])), set(entities_in(other["tags"]))
        return unshared(len(first & second), len(first), len(second))

    def cell(self, record: Record) -> str:
        words = list(record["tokens"])
        for label, start, end in entities_in(record["tags"]):
            words[start] = f"[[{words[start]}"
            words[end - 1] += f"|{label}]]"
        return " ".join(words)

    def from_cell(self, record: Record, cell: str, names: LabelNames) -> Record | None:
        if not cell.strip():
            return None
        text = self.shown(record)["text"]
        places = [place for place, character in enumerate(text) if not character.isspace()]
        parts = _MARKED.split(cell)
        pieces = ["".join(part.split()) for number, part in enumerate(parts) if number % 3 != 2]
        typed = "".join(pieces)
        # A spreadsheet may have saved other scripts as question marks.
        if len(typed) != len(places) or any(
            character != text[place] and not (character == "?" and not text[place].isascii())
            for character, place in zip(typed, places, strict=True)
        ):
            raise BadRow("the sentence itself has changed. Only mark entities, as in [[New York|city]].")
        ends = list(accumulate(map(len, pieces)))
        marks = zip(ends[::2], ends[1::2], parts[2::3], strict=False)
        spans = [(places[a], places[b - 1] + 1, names.meant_by(name)) for a, b, name in marks if a < b]
        return _tagged(record, spans, may_overlap=False)

    def regions(self, record: Record) -> list[Region]:
        text, words = self.shown(record)["text"], _word_spans(record)
        spans = (
            (words[start][0], words[end - 1][1], name) for name, start, end in entities_in(record["tags"])
        )
        return [
            {"value": {"start": a, "end": b, "text": text[a:b], "labels": [name]}} for a, b, name in spans
        ]

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record:
        text = self.shown(record)["text"]
        spans = [(*span_of(region, text), names.meant_by(region["value"]["labels"][0])) for region in regions]
        return _tagged(record, spans, may_overlap=False)

    def request(self) -> str:
        return (
            "Find the named entities in the text that the user sends. Reply with only a JSON list such as "
            '[{"text": "…", "label": "…"}], or [] if there are none. Copy each text exactly, and use only '
            "these labels."
        )

    def reply(self, record: Record) -> str:
        values = (region["value"] for region in self.regions(record))
        return json.dumps(
            [{"text": one["text"], "label": one["labels"][0]} for one in values], ensure_ascii=False
        )

    def from_reply(self, record: Record, reply: str, names: LabelNames) -> Record:
        found, text, spans = json_in(reply), self.shown(record)["text"], []
        listed = found.get("entities") if isinstance(found, dict) else found
        if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
            raise BadRow("it is no list of entities.")
        for one in listed:
            if not (places := places_of(str(one.get("text") or ""), text)):
                raise BadRow(f"{quoted(one.get('text'))} is not in the text.")
            spans += [(*place, names.meant_by(str(one.get("label", one.get("type"))))) for place in places]
        return _tagged(record, spans, may_overlap=True)


def _word_spans(record: Record) -> list[tuple[int, int]]:
    ends = accumulate(len(word) + 1 for word in record["tokens"])
    return [(end - len(word) - 1, end - 1) for word, end in zip(record["tokens"], ends, strict=True)]


def _tagged(record: Record, spans: Iterable[tuple[int, int, str]], *, may_overlap: bool) -> Record:
    """A span takes every word that it touches. Of two that overlap, the longer stays."""
    words, taken, entities = _word_spans(record), set[int](), []
    for start, end, label in sorted(set(spans), key=lambda span: (span[0] - span[1], span)):
        touched = [number for number, (first, last) in enumerate(words) if first < end and start < last]
        if taken.isdisjoint(touched):
            entities.append(Entity(label, touched[0], touched[-1] + 1))
            taken.update(touched)
        elif not may_overlap:
            raise BadRow("two entities share a word, and a word has one tag. Remove one of them.")
    return {"tags": tags_for(entities, len(words))}
