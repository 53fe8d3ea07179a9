"""What the codecs share that learn from text alone."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tunery.data.dataset import Dataset
from tunery.engine.examples import Examples, Floats, Integers, integers
from tunery.specs.errors import InputError
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks.codec import Codec, Encoded, places_of

_CHARACTERS_AT_ONCE = 1 << 20
_LARGEST_EXPONENT = 700


class CorpusCodec(Codec):
    reads_in_windows = True
    prediction_fields = {"text": str}

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        loss, accuracy = np.concatenate(outputs)[:, :2].mean(axis=0, dtype=np.float64).tolist()
        perplexity = math.exp(min(loss, _LARGEST_EXPONENT))
        return Scores(metrics={"loss": loss, "perplexity": perplexity, "token_accuracy": accuracy})

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        return prediction["text"], None

    @cached_property
    def marks(self) -> tuple[Integers, Integers]:
        """The tokens that the tokenizer puts before a text, and after it."""
        encoding = self.model.tokenizer.encode("a")
        ids, own = integers(encoding.ids), places_of(encoding, 0)
        return (ids[: own[0]], ids[own[-1] + 1 :]) if len(own) else (ids[:0], ids[:0])

    def documents(self, dataset: Dataset) -> Iterator[tuple[Record, Integers]]:
        """Each record with the tokens of its text, without the marks."""
        if (tokenised := dataset.tokenised) and tokenised.suits(self.model.tokenizer):
            yield from zip(dataset.records, map(integers, tokenised.documents()), strict=True)
            return
        waiting: list[Record] = []
        characters = 0
        for number, record in enumerate(dataset.records, 1):
            waiting.append(record)
            characters += len(record["text"])
            if characters > _CHARACTERS_AT_ONCE or number == len(dataset):
                texts = [one["text"] for one in waiting]
                encodings = self.model.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
                yield from zip(waiting, (integers(one.ids) for one in encodings), strict=True)
                waiting, characters = [], 0


def require_some(examples: Examples, dataset: Dataset) -> None:
    if not examples:
        raise InputError(f"{dataset.name} gives no token to predict. Give longer texts.")
