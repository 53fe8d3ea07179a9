"""Texts to tokens."""

from abc import abstractmethod

import numpy as np
from tokenizers import Encoding

from tunery.data.dataset import Dataset
from tunery.engine.examples import Example, Examples, Integers, integers
from tunery.specs.records import Record
from tunery.tasks.codec import UNKNOWN, Codec, Encoded, places_of, rows_warning


class WholeTextCodec(Codec):
    optional_text_fields = ("text_pair",)

    @abstractmethod
    def target_of(self, record: Record) -> object:
        """A whole number, or a row of them. The record may be only an input."""

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        examples, cut = Examples(), []
        for index, (record, encoding) in enumerate(self.tokenize(dataset.records, _text_of)):
            if len(encoding) > self.model.max_length:
                cut.append(index)
            ids, type_ids = self.ids_at(encoding)(self._kept(encoding))
            if not len(ids):
                ids, type_ids = (
                    integers([self.model.filler_id]),
                    integers([0]) if type_ids is not None else None,
                )
            read = self._summary_position(ids)
            target = self.target_of(record)
            examples.append(Example(index, ids, integers([read]), integers([target]), type_ids))
        too_long = f"the text is over max_length, {self.model.max_length} tokens, so its end is truncated."
        return Encoded(dataset.records, examples, rows_warning(dataset, cut, too_long))

    def example_of_tokens(self, record: int, ids: Integers, type_ids: Integers | None) -> Example:
        return Example(record, ids, integers([self._summary_position(ids)]), integers([UNKNOWN]), type_ids)

    def _kept(self, encoding: Encoding) -> Integers:
        """Cuts the longer text first, as transformers does."""
        if len(encoding) <= self.model.max_length:
            return np.arange(len(encoding))
        special = places_of(encoding, None)
        shorter, longer = sorted((places_of(encoding, 0), places_of(encoding, 1)), key=len)
        room = self.model.max_length - len(special)
        shorter = shorter[: room // 2]
        return np.sort(np.concatenate([special, shorter, longer[: room - len(shorter)]]))

    def _summary_position(self, ids: Integers) -> int:
        """An encoder's head reads the first token, and a decoder's the last that is not padding."""
        return int(np.flatnonzero(ids != self.model.filler_id).max(initial=0)) if self.model.causal else 0


def _text_of(record: Record) -> str | tuple[str, str]:
    return (record["text"], record["text_pair"]) if record.get("text_pair") else str(record["text"])
