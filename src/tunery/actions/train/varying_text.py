"""Gives each step fresh variants of its texts. They follow from the step's draws, so resuming is exact."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from tunery.data.augmenting.entities import EntitySwap
from tunery.data.augmenting.typos import with_typos
from tunery.data.dataset import Collector, Dataset
from tunery.data.passages import GOES_ON
from tunery.engine.examples import Example
from tunery.specs.augmenting import AugmentOptions
from tunery.specs.errors import InputError
from tunery.specs.records import Record
from tunery.specs.registry import CORPUS_TASKS, IMAGE_TASKS
from tunery.specs.train import TrainSpec
from tunery.tasks.codec import Codec


def text_variation(
    spec: TrainSpec, data: Dataset, codec: Codec, examples: Sequence[Example]
) -> "TextVariation | None":
    varies = spec.augment.transforms and data.task not in IMAGE_TASKS
    return TextVariation(data, codec, examples, spec.augment) if varies else None


class TextVariation:
    """One example in gives one out, so that a run has the steps that were planned."""

    def __init__(
        self, data: Dataset, codec: Codec, examples: Sequence[Example], options: AugmentOptions
    ) -> None:
        self._data, self._codec, self._options = data, codec, options
        # Only the training rows lend entities, so those that are held out stay unseen.
        self._swap = EntitySwap(data.records) if options.uses("entity-swap") else None
        self._windows, self._numbers = Counter[int](), dict[int, int]()
        for record, own in groupby(examples, attrgetter("record")):
            if len(marks := list(map(_mark, own))) > 1:
                self._windows[record] = len(marks)
                self._numbers |= {mark: number for number, mark in enumerate(marks)}

    def __call__(self, examples: list[Example], draws: np.random.Generator) -> list[Example]:
        task, collector, places = self._data.task, Collector(self._data.task), []
        for example in examples:
            record, windows = self._data.records[example.record], self._windows[example.record] or 1
            # How far through its record it is. The variant may have more windows, or fewer.
            place = (self._numbers.get(_mark(example), 0) + draws.random()) / windows
            if task in CORPUS_TASKS and windows > 2:
                record, place = _excerpt(record, place, windows), 0
            if self._swap:
                record, _ = self._swap(record, draws)
            if self._options.uses("typos"):
                record = with_typos(task, record, self._options.words, draws)
            collector.add("", record)
            places.append(place)
        variants = replace(self._data, entries=collector.entries, digest=collector.digest(), tokenised=None)
        try:
            encoded = self._codec.encode(variants, labelled=True).examples
        except InputError:  # The longer prompts have pushed every reply out of reach.
            return examples
        varied = list(examples)
        for index, group in groupby(encoded, attrgetter("record")):
            own = list(group)
            varied[index] = replace(own[int(places[index] * len(own))], record=examples[index].record)
        return varied


def _mark(example: Example) -> int:
    return hash((example.record, example.ids.tobytes()))


def _excerpt(record: Record, place: float, windows: int) -> Record:
    """Two windows' worth of a long document, so that the whole is not tokenised again for each."""
    text, size = record["text"], len(record["text"]) // windows
    start = max(int(place * len(text)) - size // 2, 0)
    start = max(text.rfind(" ", max(start - 50, 0), start), 0) or start
    end = start + 2 * size
    return {"text": text[start:end], GOES_ON: end < len(text) or record.get(GOES_ON)}
