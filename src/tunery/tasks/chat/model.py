"""The next token, at the assistant's positions only."""

from collections.abc import Iterable

from tunery.engine.weights import LoadedModel
from tunery.specs.common import ActionSpec
from tunery.specs.records import Record
from tunery.tasks.chat import adaptation
from tunery.tasks.writing.objective import NextTokenObjective


class Objective(NextTokenObjective):
    @classmethod
    def adapt(
        cls, model: LoadedModel, spec: ActionSpec, records: Iterable[Record], *, frozen_embeddings: bool
    ) -> list[str]:
        return adaptation.adapt(model, spec.chat.template, records, frozen_embeddings)
