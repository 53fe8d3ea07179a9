"""The part of a survey that needs torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tunery.actions.planning.choices import Planned, make_plan
from tunery.actions.planning.data import TrainingData
from tunery.actions.planning.forecast import Forecast, forecast
from tunery.actions.planning.refusals import require_trainable
from tunery.actions.train.start import new_start
from tunery.data.dataset import Dataset
from tunery.engine import hardware
from tunery.presets.hub import Unavailable
from tunery.presets.memory_use import scoring_bytes
from tunery.presets.planner import Plan
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.search_space import Dimension, values_of
from tunery.specs.train import TrainSpec
from tunery.tasks import timing
from tunery.tasks.assembly import Task, checked_length, plain_path

_PROBE_SECONDS, _ROWS_TIMED = 0.2, 200


class Surveyor:
    def __init__(self, asked: TrainSpec, data: TrainingData, context: Context) -> None:
        device = hardware.choose_device(asked.device)
        self._asked = parsing.changed(asked, {"device": str(device)})
        self._data, self._context, self._task = data, context, Task(data.train.task)
        self._machine = hardware.detect(device).capped(asked.hardware)
        planned = self._planned({})
        if isinstance(planned.source, Unavailable):
            raise planned.source
        self.default, self._source = planned.plan, planned.source
        self.is_adapter = planned.source.adapter is not None

    def plan(self, changes: Mapping[str, Any]) -> Plan:
        return self._planned({"model": self.default.spec.model, **changes}).plan

    def forecast(self) -> Forecast:
        return forecast(self.default, self._data, self._machine, _PROBE_SECONDS)

    def require_sound(self, space: Mapping[str, Dimension | None], report: Dataset) -> None:
        """Each end of a range and each choice must suit this model. Whether it fits, a trial finds out."""
        require_trainable(self._asked, self._task, self._source, replace(self._data, held=report))
        for key, dimension in space.items():
            if dimension and self.is_adapter and key in ("lora.rank", "lora.alpha", "lora.targets"):
                raise InputError(
                    f"automl.space: {self._source.name} is an adapter, and keeps its {key}. Leave it out."
                )
            for value in values_of(dimension or []):
                spec = parsing.changed(self._asked, {key: value})
                try:
                    require_trainable(spec, self._task, self._source, self._data)
                    checked_length(self._source, spec.train.max_length, 0)
                except InputError as refusal:
                    raise InputError(f"automl.space: {refusal}") from None

    def milliseconds(self, max_length: int) -> float:
        """For one example in PyTorch, as `optimize` times its source. Training does not change it."""
        length = max_length or self.default.spec.train.max_length or 0
        self._context.reserve(scoring_bytes(self._source.architecture, length))
        spec, task = parsing.changed(self.default.spec, {"method": "full"}), self._task  # merges any adapter
        start = new_start(task, self._source, spec, self._data, Context())
        codec = task.make_codec(start.base, start.model, start.labels, length, spec)
        examples = codec.encode(self._data.train.evenly_spaced(_ROWS_TIMED), labelled=True).examples
        path = plain_path(task.make_objective(start.model, codec))
        path.network.eval()
        return timing.milliseconds([path.outputs_alone], examples)[0]

    def _planned(self, changes: Mapping[str, Any]) -> Planned:
        return make_plan(parsing.changed(self._asked, changes), self._data, self._machine, self._context.warn)
