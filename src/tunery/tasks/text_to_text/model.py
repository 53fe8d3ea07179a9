"""T5 and BART."""

from collections.abc import Sequence

from torch import Tensor

from tunery.engine.examples import Example, integers, padded
from tunery.engine.seq2seq.examples import Seq2SeqExample
from tunery.tasks.seq2seq.model import AnsweringObjective


class Objective(AnsweringObjective):
    kind = "Seq2SeqLM"

    def encoder_inputs(self, examples: Sequence[Seq2SeqExample]) -> dict[str, Tensor]:
        sources = [Example(one.record, integers(one.source), one.read, one.targets) for one in examples]
        inputs = padded(sources, self.network.config.pad_token_id or 0)
        return {name: self._tensor(values) for name, values in inputs.items()}

    def features(self, hidden: Tensor) -> Tensor:
        config = self.network.config
        is_scaled = getattr(
            config, "scale_decoder_outputs", config.model_type == "umt5" and config.tie_word_embeddings
        )
        return hidden * config.d_model**-0.5 if is_scaled else hidden
