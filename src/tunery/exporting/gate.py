"""Compares an export with its source: the outputs at shapes that it was not traced with, and the score."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from tunery.data.dataset import Dataset
from tunery.engine.examples import Floats
from tunery.exporting import gguf_checks
from tunery.runtimes.graphs import GraphAnswerer
from tunery.runtimes.llama_cpp import LlamaCpp
from tunery.specs.context import Context
from tunery.specs.errors import TuneryError
from tunery.specs.export import ExportSpec
from tunery.specs.registry import TASKS, lower_is_better
from tunery.specs.results import Trial
from tunery.tasks.answering import Answerer
from tunery.tasks.codec import Encoded

USUAL_DIFFERENCE = {"fp32": 0.002, "fp16": 0.03, "bf16": 0.15, "int8": 0.5}
LLAMA_CPP_DIFFERENCE = 0.03
"""It keeps keys and values in 16 bits, whatever the weights have."""
_BEYOND_MEASURE, _LEAST_SPREAD = 1e30, 0.1


@dataclass(frozen=True)
class _Reference:
    encoded: Encoded
    outputs: list[Floats]


class Gate:
    """The source answers first, and once, because writers may change it.

    `known` holds each model's outputs on the data. Gates that share it ask a model only once.
    """

    def __init__(
        self,
        source: Answerer,
        probes: Dataset,
        data: Dataset | None,
        known: dict[str | None, list[Floats]],
        spec: ExportSpec,
        context: Context,
    ) -> None:
        self._spec, self._context, self._probes, self._data = spec, context, probes, data
        self.predicts_tokens, self.metric = source.codec.predicts_tokens, TASKS[probes.task].gate_metric
        self._comparable = source.codec.comparable
        encoded = source.codec.encode(probes, labelled=self.predicts_tokens)
        self._on_probes = _Reference(encoded, source.outputs(encoded))
        if not all(np.isfinite(rows).all() for rows in self._on_probes.outputs):
            raise TuneryError(f"The outputs of {spec.model} are NaN, so there is nothing to export.")
        self._on_data, self.source_metrics = None, dict[str, float]()
        if data:
            encoded = source.codec.encode(data, labelled=True)
            if spec.model not in known:
                context.stage("Scoring the source")
                known[spec.model] = source.outputs(encoded, context.progress)
            self._on_data = _Reference(encoded, known[spec.model])
            self.source_metrics = source.codec.score(encoded, self._on_data.outputs).metrics
            context.warn(*nothing_to_lose(self.metric, self.source_metrics[self.metric], data))

    def check(self, export: Answerer, recipe: str | None) -> Trial:
        trial = Trial(recipe=recipe, difference=0, metrics={}, drop=None, failure=None)
        try:
            trial.failure = self._first_failure(export, trial)
        except TuneryError as error:
            trial.failure = str(error)
        return trial

    def _first_failure(self, export: Answerer, trial: Trial) -> str | None:
        spec, probes = self._spec, self._on_probes
        encoded = export.codec.encode(self._probes, labelled=self.predicts_tokens)
        if [one.ids.tolist() for one in encoded.examples] != [
            one.ids.tolist() for one in probes.encoded.examples
        ]:
            return "its tokenizer gives other tokens."
        if isinstance(export, LlamaCpp) and (
            failure := gguf_checks.first_failure(export, self._probes, self._data, self._context.warn)
        ):
            return failure
        answers = [export.outputs(encoded)]
        if isinstance(export, GraphAnswerer):
            answers += export.outputs_in_other_batches(encoded.examples[:])
        trial.difference = max(self._difference(outputs, probes.outputs) for outputs in answers)
        if self._on_data and trial.difference < _BEYOND_MEASURE:
            encoded = self._on_data.encoded
            outputs = export.outputs(encoded, self._context.progress)
            trial.difference = max(trial.difference, self._difference(outputs, self._on_data.outputs))
            if trial.difference < _BEYOND_MEASURE:
                trial.metrics = export.codec.score(encoded, outputs).metrics
                before, after = self.source_metrics[self.metric], trial.metrics[self.metric]
                trial.drop = points_lost(
                    *((after, before) if lower_is_better(self.metric) else (before, after))
                )
                if trial.drop > spec.max_drop:
                    return (
                        f"{self.metric} {'fell' if after < before else 'rose'} from {before:.4f} to "
                        f"{after:.4f}. That is {trial.drop:.2f} points, and max_drop is {spec.max_drop:g}."
                    )
        if trial.difference >= _BEYOND_MEASURE:
            return "its outputs are NaN, infinite or of another shape."
        if trial.difference > (spec.max_difference or 0):
            return (
                f"its outputs differ from the source's by {trial.difference:.3g} of their spread, and "
                f"max_difference is {spec.max_difference:g}."
            )
        return None

    def _difference(self, outputs: Sequence[Floats], expected: Sequence[Floats]) -> float:
        if [rows.shape for rows in outputs] != [rows.shape for rows in expected]:
            return _BEYOND_MEASURE
        outputs, expected = (list(map(self._comparable, each)) for each in (outputs, expected))
        if not (count := sum(map(len, expected))):
            return 0.0
        mean = sum(rows.sum(0, np.float64) for rows in expected) / count

        def usual_distance(others: Iterable[Floats]) -> float:
            pairs = zip(expected, others, strict=False)
            squares = (np.square(rows - other, dtype=np.float64) for rows, other in pairs)
            return math.sqrt(sum(float(one.mean(1).sum()) for one in squares) / count)

        # About each column's own mean, so that an export which ignores its input is off by the whole spread.
        error, spread = usual_distance(outputs), max(usual_distance(repeat(np.asarray(mean))), _LEAST_SPREAD)
        return float(error / spread) if np.isfinite(error) else _BEYOND_MEASURE


def nothing_to_lose(metric: str, source_score: float, data: Dataset) -> list[str]:
    warning = (
        f"The source's own {metric} on {data.name} is 0, so nothing can fail on the score. "
        "Train it for longer, or give other examples with --eval."
    )
    return [] if source_score or lower_is_better(metric) else [warning]


def points_lost(before: float, after: float) -> float:
    """Rounded, so that one row in a hundred is exactly one point."""
    return round(100 * (before - after), 9)
