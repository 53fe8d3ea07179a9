"""Feeds examples to an exported graph, whichever engine runs it."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tunery.engine.examples import Example, Floats, Integers, integers, padded
from tunery.engine.outputs import Outputs
from tunery.specs.inference import GenerateOptions
from tunery.specs.records import Prediction
from tunery.storage.model_info import ExportInfo
from tunery.tasks.answering import Answerer, Progress
from tunery.tasks.codec import Codec, Encoded
from tunery.tasks.metrics import log_softmax
from tunery.tasks.writing.sampling import draw

Tensors = dict[str, NDArray[Any]]
PAST, PRESENT = "past_key_values.", "present."
_TOKENS_AT_ONCE, _LOGITS_AT_ONCE = 1024, 256


class Graph(Protocol):
    name: str
    device: str

    def run(self, inputs: Tensors) -> Tensors: ...

    def empty_past(self, rows: int) -> Tensors:
        """A decoder's keys and values, before its first token."""


@dataclass
class GraphAnswerer(Answerer):
    codec: Codec
    graph: Graph
    export: ExportInfo

    def __post_init__(self) -> None:
        self.runtime = self.graph.name

    def outputs(self, encoded: Encoded, progress: Progress = None) -> list[Floats]:
        """A row's answer must not depend on its neighbours, so where it would, each goes alone."""
        examples, outputs = encoded.examples, Outputs(encoded.examples)
        waiting = np.argsort(-examples.lengths, kind="stable").tolist()
        most_rows = 1 if self.export.rows_interact else self.export.most_rows or _TOKENS_AT_ONCE
        while (done := len(outputs)) < len(waiting):
            rows = min(max(_TOKENS_AT_ONCE // len(examples[waiting[done]]), 1), most_rows)
            batch = waiting[done : done + rows]
            outputs.add(batch, self.outputs_together([examples[i] for i in batch]))
            if progress:
                progress(len(outputs), len(waiting))
        return outputs.in_order()

    def outputs_alone(self, example: Example) -> Floats:
        return self.outputs_together([example])[0]

    def outputs_in_other_batches(self, examples: Sequence[Example]) -> list[list[Floats]]:
        """Each alone; and in threes of mixed lengths, so that most are padded."""
        size = min(3, self.export.most_rows or 3)
        batches = (examples[start : start + size] for start in range(0, len(examples), size))
        return [[*map(self.outputs_alone, examples)], [*chain(*map(self.outputs_together, batches))]]

    @abstractmethod
    def outputs_together(self, examples: Sequence[Example]) -> list[Floats]: ...


class Classifier(GraphAnswerer):
    """A model that answers in one pass."""

    def outputs_together(self, examples: Sequence[Example]) -> list[Floats]:
        return self.codec.graph_outputs(self.graph.run(self.codec.graph_inputs(examples)), examples)


class Writer(GraphAnswerer):
    """A decoder with a cache. Its outputs are each target's loss, and whether it is the likeliest."""

    def outputs_together(self, examples: Sequence[Example]) -> list[Floats]:
        inputs = padded(examples, self.codec.model.filler_id)
        found: list[list[Floats]] = [[] for _ in examples]
        past = self.graph.empty_past(len(examples))
        for start, logits in self._read(inputs["input_ids"], inputs["attention_mask"], past):
            for row, example in enumerate(examples):
                inside = (start <= example.read) & (example.read < start + logits.shape[1])
                chances, targets = (
                    log_softmax(logits[row, example.read[inside] - start]),
                    example.targets[inside],
                )
                losses = -chances[np.arange(len(targets)), targets]
                found[row].append(np.stack([losses, chances.argmax(1) == targets], axis=1))
        return [np.concatenate(rows) for rows in found]

    def predict(self, encoded: Encoded, progress: Progress = None) -> list[Prediction]:
        options = getattr(self.codec.spec, "generate", GenerateOptions())
        generator = np.random.default_rng(options.seed)
        replies: list[Any] = []
        for example in encoded.examples:
            replies.append(self._reply(example.ids, options, generator))
            if progress:
                progress(len(replies), len(encoded.examples))
        return self.codec.decode(encoded, replies)

    def _reply(self, prompt: Integers, options: GenerateOptions, generator: np.random.Generator) -> Integers:
        room = max(min(options.max_new_tokens, self.export.most_tokens - len(prompt)), 1)
        past, unread, reply = self.graph.empty_past(1), prompt[None], list[int]()
        while len(reply) < room and not (reply and reply[-1] in self.codec.model.stop_ids):
            mask = np.ones((1, len(prompt) + len(reply)), np.int64)
            for _, logits in self._read(unread, mask, past):
                last = logits[0, -1]
            reply.append(draw(last, options.temperature, options.top_p, generator))
            unread = integers([reply[-1:]])
        return integers(reply)

    def _read(self, ids: Integers, mask: Integers, past: Tensors) -> Iterator[tuple[int, Floats]]:
        """Adds the tokens to `past`, a piece at a time, because each has a vocabulary's worth of logits."""
        known, piece = mask.shape[1] - ids.shape[1], max(_LOGITS_AT_ONCE // len(ids), 1)
        positions = (mask.cumsum(1) - 1)[:, known:]
        for start in range(0, ids.shape[1], piece):
            new = slice(start, start + piece)
            inputs = {"input_ids": ids[:, new], "position_ids": positions[:, new]}
            outputs = self.graph.run(inputs | {"attention_mask": mask[:, : known + new.stop]} | past)
            past.update({name: outputs[name.replace(PAST, PRESENT)] for name in past})
            yield start, outputs["logits"]
