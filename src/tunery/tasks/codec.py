"""The light half of a task: records to tokens, and outputs to predictions and scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from tunery.data.dataset import Collector, Dataset
from tunery.data.identity import texts_of
from tunery.data.rows import BadRow, quoted
from tunery.data.values import as_text
from tunery.engine.examples import Example, Examples, Floats, Integers, integers, padded
from tunery.specs.common import ActionSpec
from tunery.specs.errors import count, some
from tunery.specs.records import Prediction, Record
from tunery.specs.registry import TASKS
from tunery.specs.results import Scores

UNKNOWN = -1
"""The target for a label that the model does not have."""

_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 1024, 1 << 18


@dataclass(frozen=True)
class TextModel:
    """What a codec must know about its model."""

    tokenizer: Tokenizer
    render_chat: Callable[..., str]
    labels: list[str]
    max_length: int
    causal: bool
    uses_type_ids: bool
    filler_id: int
    """Stands in for a text that gives no token."""
    stop_ids: list[int]
    """Tokens that end a reply; the first is the usual one."""
    generation: Mapping[str, Any] = field(default_factory=dict)
    """The model's generation_config.json, if it has an encoder and a decoder."""

    @classmethod
    def of(
        cls,
        tokenizer: Any,
        labels: list[str],
        max_length: int,
        *,
        causal: bool,
        config: Any,
        stop_ids: list[int],
        generation: Mapping[str, Any] = {},
    ) -> "TextModel":
        """From a transformers tokenizer. `config` need only have the attributes that the model's has."""
        # A saved tokenizer may pad and truncate by itself. transformers sets both anew for each of its calls.
        backend = tokenizer.backend_tokenizer
        backend.no_padding()
        backend.no_truncation()
        return cls(
            tokenizer=backend,
            render_chat=partial(tokenizer.apply_chat_template, tokenize=False),
            labels=labels,
            max_length=max_length,
            causal=causal,
            uses_type_ids="token_type_ids" in tokenizer.model_input_names
            and getattr(config, "type_vocab_size", 0) > 1,
            filler_id=getattr(config, "pad_token_id", 0) or 0,
            stop_ids=stop_ids,
            generation=generation,
        )


@dataclass(frozen=True)
class Encoded:
    records: Sequence[Record]
    examples: Examples
    warnings: list[str]

    def by_record(self, outputs: Sequence[Floats]) -> list[list[tuple[Example, Floats]]]:
        groups: list[list[tuple[Example, Floats]]] = [[] for _ in self.records]
        for example, output in zip(self.examples, outputs, strict=True):
            groups[example.record].append((example, output))
        return groups


class Codec(ABC):
    reads_in_windows = False
    writes: ClassVar[bool] = False
    predicts_tokens: ClassVar[bool] = False
    sees: ClassVar[bool] = False
    media: ClassVar[str | None] = None
    """All four are as the registry says of the task whose package the class is in."""
    example_kind: ClassVar[type[Example]] = Example
    text_fields: ClassVar[tuple[str, ...]] = ("text",)
    """What a caller with raw text gives."""
    optional_text_fields: ClassVar[tuple[str, ...]] = ()
    other_request_fields: ClassVar[tuple[str, ...]] = ()
    """What else `record_asked` reads."""
    prediction_fields: ClassVar[dict[str, type]]
    most_in_a_request: ClassVar[tuple[int, str]] = (4_000_000, "characters")
    """Of `size_of`."""
    logit_names: ClassVar[tuple[str, ...]] = ("logits",)
    """Several stand for one column of the outputs each."""

    def __init_subclass__(cls) -> None:
        for task in TASKS.built_in.values():
            if cls.__module__ == f"{task.package}.codec":
                cls.writes, cls.predicts_tokens, cls.sees = task.writes, task.predicts_tokens, task.sees
                cls.media = task.media

    def __init__(self, model: TextModel, spec: ActionSpec) -> None:
        self.model, self.spec = model, spec
        self._label_ids = {label: index for index, label in enumerate(model.labels)}

    @staticmethod
    def labels_in(dataset: Dataset) -> list[str]:
        return []

    @classmethod
    def output_names(cls, labels: list[str]) -> list[str]:
        """Of its head."""
        return labels

    def size_of(self, record: Record) -> int:
        return sum(map(len, texts_of(self.spec.task or "", record)))

    @staticmethod
    def record_of(texts: Mapping[str, str]) -> Record:
        """From a text for each of `text_fields`."""
        return dict(texts)

    @classmethod
    def made_up_input(cls, number: int) -> dict[str, str]:
        """For `record_of`, where there is no data to try a model on."""
        return dict.fromkeys(cls.text_fields, "Is it here today?")

    @classmethod
    def record_asked(cls, fields: Mapping[str, Any], number: int) -> Record:
        """From one input of a request. Raises `BadRow`."""
        given = [name for name in cls.optional_text_fields if fields.get(name) is not None]
        return cls.record_of({name: text_in(fields, name) for name in (*cls.text_fields, *given)})

    @staticmethod
    def adapt_tokenizer(tokenizer: Any, spec: ActionSpec, records: Iterable[Record]) -> list[int]:
        """As much of `TaskObjective.adapt` as needs no weights. Returns the tokens that end a reply."""
        return []

    @staticmethod
    def choices(records: Sequence[Record], max_length: int) -> dict[str, object]:
        """Values for the task's own settings, where the user gave none."""
        return {}

    @classmethod
    def inherited_choices(cls, stored: Mapping[str, Any], max_length: int) -> dict[str, object]:
        """From a model's training, or else the answers would decide how the questions are treated."""
        kept = {key: value for key, value in stored.items() if value is not None}
        if max_length != stored.get("train.max_length"):
            kept.pop("qa.stride", None)
        return {key: kept.get(key, usual) for key, usual in cls.choices([], max_length).items()}

    @classmethod
    def dataset_of(cls, task: str, rows: Iterable[Mapping[str, str]]) -> Dataset:
        """From raw texts, with none of the readers' guessing."""
        collector = Collector(task)
        for number, texts in enumerate(rows, 1):
            collector.add(f"text {number}", cls.record_of(texts))
        entries, digest = collector.entries, collector.digest()
        return Dataset("the input", task, "text", entries, digest, len(entries), [], {}, None, (), None)

    @abstractmethod
    def encode(self, dataset: Dataset, labelled: bool) -> Encoded: ...

    @abstractmethod
    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]: ...

    @abstractmethod
    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores: ...

    @abstractmethod
    def brief(self, prediction: Prediction) -> tuple[str | float, float | None]:
        """A prediction as one cell of a table, and its confidence."""

    def pictures(self, encoded: Encoded, outputs: Sequence[Floats], folder: Path) -> list[Path]:
        """Draws how the model did, for the tasks that can be shown."""
        return []

    def ready(self, encoded: Encoded) -> list[Example]:
        """The examples of a request, with all done that could fail before they share a batch."""
        return list(encoded.examples)

    def graph_inputs(self, examples: Sequence[Example]) -> dict[str, NDArray[Any]]:
        return dict(padded(examples, self.model.filler_id))

    def graph_outputs(self, named: Mapping[str, Floats], examples: Sequence[Example]) -> list[Floats]:
        """Logits are for a whole input, or for each of its tokens."""
        first, *others = named.values()
        logits = np.stack([first, *others], axis=-1) if others else first
        return [
            row[None] if row.ndim == 1 else self.outputs_from_logits(row[example.read], example)
            for row, example in zip(logits, examples, strict=True)
        ]

    def outputs_from_logits(self, logits: Floats, example: Example) -> Floats:
        """For a runtime that gives logits: what the task's objective would keep of them."""
        return logits

    def comparable(self, outputs: Floats) -> Floats:
        """What an export must reproduce. Rounding can change which of two tokens is the likeliest."""
        return outputs[:, :1] if self.predicts_tokens else outputs

    def example_of_tokens(self, record: int, ids: Integers, type_ids: Integers | None) -> Example:
        """For a caller who tokenised the text, and wants the logits."""
        return Example(record, ids, np.arange(len(ids)), np.full(len(ids), UNKNOWN), type_ids)

    def label_id(self, label: str | None) -> int:
        return self._label_ids.get(label or "", UNKNOWN)

    def tokenize(
        self, records: Iterable[Record], text_of: Callable[[Record], str | tuple[str, str]]
    ) -> Iterator[tuple[Record, Encoding]]:
        waiting = iter(records)
        while True:
            batch, texts, characters = [], [], 0
            for record in waiting:
                batch.append(record)
                texts.append(text := text_of(record))
                characters += len(text) if isinstance(text, str) else sum(map(len, text))
                if len(batch) == _TEXTS_AT_ONCE or characters > _CHARACTERS_AT_ONCE:
                    break
            if not batch:
                return
            yield from zip(batch, self.model.tokenizer.encode_batch(texts), strict=True)

    def ids_at(self, encoding: Encoding) -> Callable[[Integers], tuple[Integers, Integers | None]]:
        """Looks up the token ids and type ids at some places. The encoding would copy all at each look."""
        ids, type_ids = (
            integers(encoding.ids),
            integers(encoding.type_ids) if self.model.uses_type_ids else None,
        )
        return lambda places: (ids[places], None if type_ids is None else type_ids[places])


def codec_of(task: str) -> type[Codec]:
    facts = TASKS[task]
    found: type[Codec] = import_module(f"{facts.package}.codec").TaskCodec
    return import_module("tunery.tasks.custom.codec").codec_for(facts, found) if facts.custom else found


def text_in(fields: Mapping[str, Any], name: str) -> str:
    if (value := fields.get(name)) is None:
        found = f", only {some(map(quoted, others))}" if (others := fields.keys() - {name}) else ""
        raise BadRow(f"there is no '{name}'{found}. Add it.")
    if isinstance(value, list | dict):
        raise BadRow(f"'{name}' is {quoted(value)}. Give a string.")
    return as_text(value, name)


def places_of(encoding: Encoding, sequence: int | None) -> Integers:
    """Where the first text (0), the second (1) or the special tokens (None) are."""
    return np.flatnonzero([owner == sequence for owner in encoding.sequence_ids])


def rows_warning(dataset: Dataset, indices: Sequence[int], what: str) -> list[str]:
    if not indices:
        return []
    return [
        f"{dataset.name}: in {count(len(indices), 'row')} (first at {dataset.places[indices[0]]}), {what}"
    ]
