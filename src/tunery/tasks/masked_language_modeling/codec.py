"""Documents to masked windows, and the likeliest tokens back into the text."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tunery.data.dataset import Dataset
from tunery.engine.examples import Example, Examples, Floats, Integers, integers
from tunery.specs.common import ActionSpec
from tunery.specs.errors import InputError
from tunery.specs.pretraining import USUAL_MASKED_SHARE, MaskingOptions
from tunery.specs.records import Prediction, Record
from tunery.tasks.codec import Encoded, TextModel, rows_warning
from tunery.tasks.corpus import CorpusCodec, require_some
from tunery.tasks.masked_language_modeling.masking import Window
from tunery.tasks.metrics import log_softmax

ID_SCALE = 2.0**-24
"""Outputs are compared by their size, which a token's id must not swamp. A power of two loses no digit."""
_MASKS = ("[MASK]", "<mask>")
_ANY_MASK = re.compile("|".join(map(re.escape, _MASKS)))


class TaskCodec(CorpusCodec):
    """A row of the outputs has the target's loss, whether it is the likeliest, and which token is."""

    example_kind = Window

    def __init__(self, model: TextModel, spec: ActionSpec) -> None:
        super().__init__(model, spec)
        if not (known := [mask for mask in _MASKS if model.tokenizer.token_to_id(mask) is not None]):
            raise InputError(
                f"The tokenizer has no {' or '.join(_MASKS)} to hide a token with. Choose another."
            )
        self._mask, self._mask_id = known[0], model.tokenizer.token_to_id(known[0]) or 0
        self._vocabulary = model.tokenizer.get_vocab_size()
        self._share = getattr(spec, "masking", MaskingOptions()).share

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        if not labelled:
            return self._questions(dataset)
        examples = Examples()
        for index, (_, ids) in enumerate(self.documents(dataset)):
            for window in self._windows(index, ids):
                # From the tokens alone, so that every score of a text is on the same masks.
                draws = np.random.default_rng(zlib.crc32(window.ids.tobytes()))
                examples.append(window.masked(_part(window.end - window.first, USUAL_MASKED_SHARE), draws))
        require_some(examples, dataset)
        return Encoded(dataset.records, examples, [])

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        return [
            {"text": self._filled(record, windows)}
            for record, windows in zip(encoded.records, encoded.by_record(outputs), strict=True)
        ]

    def outputs_from_logits(self, logits: Floats, example: Example) -> Floats:
        best = logits.argmax(1)
        losses = -log_softmax(logits)[np.arange(len(logits)), example.targets]
        return np.stack([losses, best == example.targets, best * ID_SCALE], axis=1).astype(np.float32)

    def _questions(self, dataset: Dataset) -> Encoded:
        examples, plain = Examples(), []
        for index, record in enumerate(dataset.records):
            ids = integers(self.model.tokenizer.encode(self._spelt(record), add_special_tokens=False).ids)
            if self._mask_id not in ids:
                plain.append(index)
                # Whatever answers wants an example for each row. This one's output is not used.
                lone = self._window(index, integers([self._mask_id]))
                examples.append(replace(lone, read=integers([0]), targets=lone.ids))
            for window in self._windows(index, ids):
                if len(read := np.flatnonzero(window.ids == self._mask_id)):
                    examples.append(replace(window, read=read, targets=window.ids[read]))
        nothing = f"there is no {self._mask} to fill in, so the text comes back as it is."
        return Encoded(dataset.records, examples, rows_warning(dataset, plain, nothing))

    def _windows(self, index: int, ids: Integers) -> Iterator[Window]:
        before, after = self.marks
        room = self.model.max_length - len(before) - len(after)
        for offset in range(0, len(ids), room):
            own = ids[offset : offset + room]
            yield replace(
                self._window(index, np.concatenate([before, own, after])),
                first=len(before),
                end=len(before) + len(own),
                offset=offset,
                to_train=_part(len(own), self._share),
                mask_id=self._mask_id,
                vocabulary=self._vocabulary,
            )

    def _window(self, index: int, ids: Integers) -> Window:
        return Window(index, ids, ids[:0], ids[:0], np.zeros_like(ids) if self.model.uses_type_ids else None)

    def _spelt(self, record: Record) -> str:
        """Either spelling of the mask will do."""
        return _ANY_MASK.sub(self._mask, record["text"])

    def _filled(self, record: Record, windows: list[tuple[Example, Floats]]) -> str:
        tokenizer, text = self.model.tokenizer, self._spelt(record)
        spans = tokenizer.encode(text, add_special_tokens=False).offsets
        pieces, done = [], 0
        for window, rows in windows:
            assert isinstance(window, Window)
            for place, token in zip(window.read, integers(rows[:, 2] / ID_SCALE).tolist(), strict=True):
                if place < window.end:
                    start, end = spans[window.offset + place - window.first]
                    start = end - len(text[start:end].lstrip())
                    pieces += [text[done:start], tokenizer.decode([token], False).strip().removeprefix("##")]
                    done = end
        return "".join(pieces) + text[done:]


def _part(tokens: int, share: float) -> int:
    return max(round(share * tokens), 1)
