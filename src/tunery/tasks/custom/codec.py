"""Its predictions and its metrics, on top of the usual ones."""

import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from tunery.engine.examples import Floats
from tunery.specs.custom import CustomTask
from tunery.specs.errors import InputError
from tunery.specs.records import Prediction
from tunery.specs.results import Scores
from tunery.specs.task_facts import TaskFacts
from tunery.tasks.codec import Codec, Encoded


@cache
def codec_for(facts: TaskFacts, usual: Any) -> type[Codec]:
    assert facts.custom
    task: CustomTask = facts.custom()

    class CustomCodec(usual):  # type: ignore[misc]
        prediction_fields = usual.prediction_fields | dict.fromkeys(task.outputs, float)

        def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
            labels = self.output_names(self.model.labels)
            return [
                prediction | _as_json(task.predict(rows[0].tolist(), labels), facts)
                for prediction, rows in zip(super().decode(encoded, outputs), outputs, strict=True)
            ]

        def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
            scores: Scores = super().score(encoded, outputs)
            own = task.score(list(encoded.records), self.decode(encoded, outputs))
            try:
                found = scores.metrics | {name: float(own[name]) for name in task.metrics}
            except (LookupError, TypeError, ValueError):
                found = {}
            # Where the usual metrics are NaN too, the model is to blame, and the caller says so.
            is_sound = all(map(math.isfinite, scores.metrics.values()))
            if not found or (is_sound and not all(map(math.isfinite, found.values()))):
                raise InputError(
                    f"The score of {facts.name} gave {own!r:.200}. It must give a finite number for each of "
                    f"{', '.join(task.metrics)}."
                )
            return scores.model_copy(update={"metrics": {name: found[name] for name in facts.metrics}})

    return CustomCodec


def _as_json(fields: object, facts: TaskFacts) -> Prediction:
    """NumPy's numbers become Python's."""
    try:
        return dict(json.loads(json.dumps(fields, default=lambda value: value.tolist()))) if fields else {}
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"The predict of {facts.name} gave {fields!r:.200}. It must give a JSON object."
        ) from None
