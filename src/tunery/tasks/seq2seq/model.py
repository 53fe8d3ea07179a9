"""Cross-entropy over the decoder's tokens."""

from collections.abc import Iterable

from tunery.engine.seq2seq.generation import forget_habits
from tunery.engine.seq2seq.objective import Seq2SeqObjective
from tunery.engine.weights import LoadedModel
from tunery.specs.common import ActionSpec
from tunery.specs.records import Record
from tunery.tasks.codec import Codec
from tunery.tasks.seq2seq.codec import Seq2SeqCodec
from tunery.tasks.vocabulary import VocabularyObjective


class AnsweringObjective(Seq2SeqObjective, VocabularyObjective):
    @classmethod
    def adapt(
        cls, model: LoadedModel, spec: ActionSpec, records: Iterable[Record], *, frozen_embeddings: bool
    ) -> list[str]:
        """Other programs that load the model then write as tunery does."""
        forget_habits(model.network)
        settings, beams = model.network.generation_config, spec.seq2seq.beams or spec.speech.beams or 1
        settings.num_beams = beams if beams > 1 else None
        settings.max_length = spec.train.max_length if hasattr(spec, "train") else None
        return []

    def take_codec(self, codec: Codec) -> None:
        assert isinstance(codec, Seq2SeqCodec)
        self.writing = codec.writing
