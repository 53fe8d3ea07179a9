"""Scores the model on the held-out rows, with the user's own metric beside the task's."""

import math
from collections.abc import Mapping

from tunery.actions.report.findings import has_findings
from tunery.data.dataset import Dataset
from tunery.engine.examples import Floats
from tunery.specs.context import Metric
from tunery.specs.errors import InputError
from tunery.specs.records import Prediction
from tunery.specs.results import Scores
from tunery.tasks.assembly import Runner
from tunery.tasks.codec import Encoded


class Scorer:
    def __init__(self, runner: Runner, held: Dataset, encoded: Encoded, metric: Metric | None) -> None:
        self._runner, self._metric = runner, metric
        self.codec, self.held, self.encoded = runner.codec, held, encoded
        self.outputs: list[Floats] = []
        """The latest, where they can be shown."""
        # A model that writes text is scored on the given replies, but predicts from the prompts alone.
        writes = metric is not None and runner.codec.writes
        self._inputs = runner.codec.encode(held, labelled=False) if writes else self.encoded

    def __call__(self) -> Scores:
        runner = self._runner
        outputs = runner.outputs(self.encoded)
        self.outputs = outputs if has_findings(runner.codec) else []
        scores = runner.codec.score(self.encoded, outputs)
        if self._metric is None:
            return scores
        writes = self._inputs is not self.encoded
        predictions = runner.predict(self._inputs) if writes else runner.codec.decode(self.encoded, outputs)
        team = runner.path.team
        own = team.from_leader(self._own_metrics(self._metric, predictions) if team.leads else {})
        # The user's come first: unless told otherwise, the first metric picks the best model.
        rest = {key: number for key, number in scores.metrics.items() if key not in own}
        return scores.model_copy(update={"metrics": own | rest})

    def _own_metrics(self, metric: Metric, predictions: list[Prediction]) -> dict[str, float]:
        value = metric(list(self._inputs.records), predictions)
        name = getattr(metric, "__name__", "")
        named = value if isinstance(value, Mapping) else {name if name.isidentifier() else "metric": value}
        try:
            own = {str(key): float(number) for key, number in named.items()}
        except (TypeError, ValueError):
            own = {}
        if not own or not all(map(math.isfinite, own.values())):
            raise InputError(
                f"The metric returned {value!r}. It must return a finite number, or a dict of them."
            )
        return own
