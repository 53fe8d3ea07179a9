"""Documents to windows. Each window is an example of its own, so no document sees another."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tunery.data.dataset import Dataset
from tunery.data.passages import GOES_ON
from tunery.engine.examples import Example, Examples, Floats, Integers, integers
from tunery.specs.common import ActionSpec
from tunery.specs.errors import InputError
from tunery.specs.records import Prediction, Record
from tunery.tasks.codec import Encoded, rows_warning
from tunery.tasks.corpus import CorpusCodec, require_some


class TaskCodec(CorpusCodec):
    @staticmethod
    def adapt_tokenizer(tokenizer: Any, spec: ActionSpec, records: Iterable[Record]) -> list[int]:
        if tokenizer.eos_token_id is None:
            raise InputError("The tokenizer has no end token to put after a document. Choose another.")
        return [tokenizer.eos_token_id]

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        examples, cut = Examples(), []
        for index, (record, ids) in enumerate(self.documents(dataset)):
            if labelled:
                end = integers([] if record.get(GOES_ON) else self.model.stop_ids[:1])
                for window in self._windows(index, np.concatenate([ids, end])):
                    examples.append(window)
                continue
            if len(self.marks[0]) + len(ids) >= self.model.max_length:
                cut.append(index)
                ids = ids[-(self.model.max_length // 2) :]  # Half the room stays free for what follows.
            prompt = np.concatenate([self.marks[0], ids])
            prompt = prompt if len(prompt) else integers(self.model.stop_ids[:1])
            examples.append(Example(index, prompt, integers([len(prompt) - 1]), integers([0])))
        if labelled:
            require_some(examples, dataset)
        unread = f"the text fills max_length, {self.model.max_length} tokens, so its start is not read."
        return Encoded(dataset.records, examples, rows_warning(dataset, cut, unread))

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        """Here an output is the ids that were generated. The text is what follows the prompt."""
        predictions = []
        for example, generated in zip(encoded.examples, outputs, strict=True):
            stops = np.flatnonzero(np.isin(generated, self.model.stop_ids))
            written = integers(generated[: stops[0]] if len(stops) else generated).tolist()
            # A token's text depends on the one before it, as whether it begins with a space does.
            last = example.ids[-1:].tolist()
            known, whole = (self.model.tokenizer.decode(ids, False) for ids in (last, last + written))
            finish = "stop" if len(stops) else "length"
            predictions.append({"text": whole[len(known) :], "finish_reason": finish})
        return predictions

    def _windows(self, index: int, ids: Integers) -> Iterator[Example]:
        """A window's last target is the next one's first token, so each token is predicted once."""
        opening = self.marks[0]
        room = self.model.max_length - len(opening)
        for start in range(0, len(ids) - 1, room):
            window = np.concatenate([opening, ids[start : start + room + 1]])
            read = np.arange(max(len(opening) - (start == 0), 0), len(window) - 1)
            yield Example(index, window[:-1], read, window[read + 1])
