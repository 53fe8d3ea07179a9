"""The next token, at every position."""

from collections.abc import Iterable

from tunery.engine.weights import LoadedModel
from tunery.specs.common import ActionSpec
from tunery.specs.records import Record
from tunery.tasks.language_modeling.codec import TaskCodec
from tunery.tasks.writing.objective import NextTokenObjective


class Objective(NextTokenObjective):
    @classmethod
    def adapt(
        cls, model: LoadedModel, spec: ActionSpec, records: Iterable[Record], *, frozen_embeddings: bool
    ) -> list[str]:
        """The model must stop at the token that ends a document, here and in other programs."""
        settings, ends = model.network.generation_config, TaskCodec.adapt_tokenizer(model.tokenizer, spec, ())
        earlier = (
            settings.eos_token_id if isinstance(settings.eos_token_id, list) else [settings.eos_token_id]
        )
        stops = dict.fromkeys([*ends, *earlier])
        settings.eos_token_id = [stop for stop in stops if stop is not None and stop < len(model.tokenizer)]
        return []
