"""Words to tokens, and logits to tags. The first token of each word carries its tag."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding

from tunery.data.dataset import Dataset
from tunery.data.values import unpacked
from tunery.engine.examples import Example, Examples, Floats, Integers, integers
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks import metrics
from tunery.tasks.codec import Codec, Encoded, places_of, text_in
from tunery.tasks.token_classification.entities import entities_in, tags_for

_NO_TOKEN = -1


class TaskCodec(Codec):
    reads_in_windows = True
    other_request_fields = ("tokens",)
    prediction_fields = {"tags": list, "entities": list}

    @staticmethod
    def record_of(texts: Mapping[str, str]) -> Record:
        return {"tokens": texts["text"].split()}

    @classmethod
    def record_asked(cls, fields: Mapping[str, Any], number: int) -> Record:
        if isinstance(tokens := unpacked(fields.get("tokens")), list):
            return {"tokens": [text_in({"token": token}, "token") for token in tokens]}
        return {"tokens": text_in(fields, "text" if tokens is None else "tokens").split()}

    @staticmethod
    def labels_in(dataset: Dataset) -> list[str]:
        return ["O", *(f"{prefix}-{name}" for name in sorted(dataset.labels) for prefix in "BI")]

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        examples = Examples()
        sentences = self.tokenize(dataset.records, lambda record: " ".join(record["tokens"]))
        for index, (record, encoding) in enumerate(sentences):
            words = record["tokens"]
            firsts = _first_tokens(encoding, words)
            if _NO_TOKEN in firsts:
                # Tokenizers drop some characters, and a word made of them still needs its tag.
                words = [
                    "?" if first == _NO_TOKEN else word for word, first in zip(words, firsts, strict=True)
                ]
                encoding = self.model.tokenizer.encode(" ".join(words))
                firsts = np.maximum.accumulate(_first_tokens(encoding, words).clip(0))
            tags = record.get("tags") or [None] * len(words)
            for window in self._windows(
                index, encoding, firsts, integers([self.label_id(tag) for tag in tags])
            ):
                examples.append(window)
        return Encoded(dataset.records, examples, [])

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        predictions = []
        for record, windows in zip(encoded.records, encoded.by_record(outputs), strict=True):
            rows = [row for _, logits in windows for row in np.exp(metrics.log_softmax(logits))]
            found = entities_in([self.model.labels[row.argmax()] for row in rows])
            entities = [
                {
                    "label": label,
                    "text": " ".join(record["tokens"][start:end]),
                    "start": start,
                    "end": end,
                    "score": float(np.mean([row.max() for row in rows[start:end]])),
                }
                for label, start, end in found
            ]
            predictions.append({"tags": tags_for(found, len(record["tokens"])), "entities": entities})
        return predictions

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        right, predicted, expected = Counter[str](), Counter[str](), Counter[str]()
        for record, prediction in zip(encoded.records, self.decode(encoded, outputs), strict=True):
            wanted, found = set(entities_in(record["tags"])), set(entities_in(prediction["tags"]))
            for counter, entities in ((right, wanted & found), (predicted, found), (expected, wanted)):
                counter.update(entity.label for entity in entities)
        overall = metrics.class_score(right.total(), predicted.total(), expected.total())
        targets = np.concatenate([example.targets for example in encoded.examples])
        return Scores(
            metrics={
                "f1": overall.f1,
                "precision": overall.precision,
                "recall": overall.recall,
                "loss": metrics.mean_loss(np.concatenate(outputs), targets),
            },
            classes=metrics.class_scores(right, predicted, expected),
        )

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        """The confidence is that of the least certain entity."""
        entities = prediction["entities"]
        listed = "; ".join(f"{entity['text']} ({entity['label']})" for entity in entities)
        return listed, min((entity["score"] for entity in entities), default=None)

    def _windows(
        self, record: int, encoding: Encoding, firsts: Integers, targets: Integers
    ) -> Iterator[Example]:
        """A long sentence is read in windows. Each word is tagged in one, with context on both sides."""
        special, text = places_of(encoding, None), places_of(encoding, 0)
        room, ids_at = self.model.max_length - len(special), self.ids_at(encoding)
        margin = 0 if len(text) <= room else room // 8
        for start in range(0, len(text), room - 2 * margin):
            own = text[start : start + room - 2 * margin]
            tagged = slice(*np.searchsorted(firsts, [own[0], own[-1] + 1]))
            if tagged.start < tagged.stop:
                begin = max(min(start - margin, len(text) - room), 0)
                places = np.sort(np.concatenate([special, text[begin : begin + room]]))
                ids, type_ids = ids_at(places)
                yield Example(record, ids, np.searchsorted(places, firsts[tagged]), targets[tagged], type_ids)


def _first_tokens(encoding: Encoding, words: Sequence[str]) -> Integers:
    """Found by characters, so that the tokens are those of the same sentence as running text."""
    lengths = integers([len(word) for word in words])
    word_ends = np.cumsum(lengths + 1) - 1
    text = places_of(encoding, 0)
    # A last, imaginary token stands for "none left".
    starts, ends = np.concatenate([integers(encoding.offsets).reshape(-1, 2)[text], [[1 << 62] * 2]]).T
    first = np.searchsorted(np.maximum.accumulate(ends), word_ends - lengths, side="right")
    return np.where((starts[first] < word_ends) & (lengths > 0), np.append(text, _NO_TOKEN)[first], _NO_TOKEN)
