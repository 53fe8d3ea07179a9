"""The decoder's side of an example, and what it wrote."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tunery.engine.examples import Floats, integers
from tunery.engine.seq2seq.examples import Seq2SeqExample, Writing, losses_in
from tunery.specs.common import ActionSpec
from tunery.specs.records import Prediction, Record
from tunery.tasks.codec import Codec


class Seq2SeqCodec(Codec):
    example_kind: ClassVar[type[Seq2SeqExample]] = Seq2SeqExample
    prediction_fields = {"text": str}

    @property
    def writing(self) -> Writing:
        return Writing(self.model.stop_ids)

    @staticmethod
    def adapt_tokenizer(tokenizer: Any, spec: ActionSpec, records: Iterable[Record]) -> list[int]:
        return [tokenizer.eos_token_id]

    def example(
        self, record: int, prompt: Sequence[int], answer: Sequence[int], room: int, **source: Any
    ) -> Seq2SeqExample:
        """Of an answer that is too long, the start is learnt, and not that it ends there."""
        space = max(self.model.max_length - len(prompt), 1)
        targets = integers(answer[: space + 1])
        ids, read = integers([*prompt, *targets[:-1]]), len(prompt) - 1 + np.arange(len(targets))
        return self.example_kind(
            record, ids, read, targets, prompt=len(prompt), room=min(room, space), **source
        )

    def text_of(self, tokens: Sequence[int]) -> str:
        return str(self.model.tokenizer.decode(tokens, skip_special_tokens=True)).strip()

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        return prediction["text"], None

    def comparable(self, outputs: Floats) -> Floats:
        return losses_in(outputs)[:, None]

    @staticmethod
    def mean_loss(outputs: Sequence[Floats]) -> Mapping[str, float]:
        losses = np.concatenate([np.zeros(0), *map(losses_in, outputs)])
        return {"loss": float(losses.sum() / max(len(losses), 1))}
