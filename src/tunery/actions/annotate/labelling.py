"""Puts a model's guesses on the rows, or holds them against the labels that are there."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tunery.actions.annotate import ordering
from tunery.actions.annotate.guesses import Guesses, Indices
from tunery.actions.annotate.review import Item, ReviewId, input_hash, label_hash
from tunery.actions.annotate.review_table import LONGEST_CELL
from tunery.actions.annotate.rows import Rows
from tunery.data.provenance import CONFIDENCE, MODEL_LABELLED, SOURCE
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.errors import count
from tunery.specs.records import Record
from tunery.specs.registry import CLASSIFIERS

_USUAL_ROWS, _MOST_SUSPECTS = 200, 100_000
_UNCERTAIN, _SUSPECT_CLASS, _SUSPECT = 0.9, 0.1, 0.5


@dataclass
class Outcome:
    changes: dict[int, Record] = field(default_factory=dict)
    """The fields that each row gains."""
    doubtful: list[Item] = field(default_factory=list)
    """In the order for review."""
    uncertain: int = 0
    differing: int = 0
    """In a check, the labels that are mostly not the model's."""


def labelled(rows: Rows, asked: Indices, guesses: Guesses, spec: AnnotateSpec) -> Outcome:
    outcome = Outcome()
    for index, guess in zip(asked.tolist(), guesses.made, strict=True):
        if guess.target and (guess.confidence or 0) >= spec.min_confidence:
            marks = {CONFIDENCE: _rounded(guess.confidence), SOURCE: guesses.source, MODEL_LABELLED: True}
            outcome.changes[index] = guess.target | marks
    confidences = np.array([guess.confidence or 0 for guess in guesses.made], np.float32)
    uncertain = np.flatnonzero(confidences < max(spec.review.below or _UNCERTAIN, spec.min_confidence))
    outcome.uncertain = sum(int(index) in outcome.changes for index in asked[uncertain])
    most = _USUAL_ROWS if spec.review.rows is None else spec.review.rows
    candidates = uncertain[np.argsort(confidences[uncertain], kind="stable")][
        : max(ordering.MOST_CANDIDATES, most)
    ]
    if most and len(candidates):
        records = (rows.data.records[index] for index in asked[candidates].tolist())
        features = (
            guesses.features[candidates]
            if guesses.features is not None
            else ordering.rough_features(rows.kind, records)
        )
        for place in candidates[ordering.most_useful(1 - confidences[candidates], features, most)].tolist():
            index, guess = int(asked[place]), guesses.made[place]
            record = rows.data.records[index] | (guess.target or {})
            outcome.doubtful += _item(rows, index, record, guess.confidence)
    return outcome


def checked(rows: Rows, asked: Indices, guesses: Guesses, spec: AnnotateSpec) -> Outcome:
    outcome, suspects, is_class = Outcome(), [], rows.data.task in CLASSIFIERS
    for index, guess in zip(asked.tolist(), guesses.made, strict=True):
        if guess.target is None:
            continue
        record, sure = rows.data.records[index], 1 if guess.confidence is None else guess.confidence
        difference = rows.kind.difference(record, record | guess.target)
        outcome.differing += difference > _SUSPECT
        support = 1 - sure * difference if guess.support is None else guess.support
        outcome.changes[index] = {"check_confidence": _rounded(support)}
        if difference and support < (spec.review.below or (_SUSPECT_CLASS if is_class else _SUSPECT)):
            suspects.append((support, index, guess.target))
            outcome.changes[index] |= {"suggestion": guess.target["label"]} if is_class else {}
    outcome.uncertain = len(suspects)
    for support, index, target in sorted(suspects, key=lambda one: one[:2])[:_MOST_SUSPECTS]:
        record = rows.data.records[index]
        outcome.doubtful += _item(rows, index, record, support, record | target)
    return outcome


def problems(rows: Rows, asked: Indices, guesses: Guesses, checks: bool) -> Iterator[str]:
    found = defaultdict[str, list[int]](list)
    for index, guess in zip(asked.tolist(), guesses.made, strict=True):
        if guess.problem:
            found[guess.problem].append(index)
    for problem, indices in found.items():
        done = "did not check" if checks else "gave no label to"
        first = rows.data.places[indices[0]]
        yield f"{rows.data.name}: {done} {count(len(indices), 'row')} {problem} (first at {first})."
    if unsure := sum(guess.confidence is None for guess in guesses.made if guess.target):
        yield f"The model gave no confidence for {count(unsure, 'row')}, which count as uncertain."


def _item(
    rows: Rows, index: int, record: Record, confidence: float | None, suggested: Record | None = None
) -> list[Item]:
    """None for a label that a spreadsheet would cut short."""
    cell = rows.kind.cell(record) if rows.kind.has_label(record) else ""
    review_id = ReviewId(index, input_hash(int(rows.data.digest.keys[index])), label_hash(cell))
    return [Item(review_id, record, confidence, suggested)] if len(cell) <= LONGEST_CELL else []


def _rounded(confidence: float | None) -> float | None:
    """To four digits, however small, so that suspects keep their order."""
    return None if confidence is None else float(f"{confidence:.4g}")
