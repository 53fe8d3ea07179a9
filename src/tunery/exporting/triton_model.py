"""Triton's Python backend runs this file as `model.py`. Raw text goes in, and answers come out."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

FOLDER = Path(__file__).resolve().parent
# Last, so that installed libraries win over the spare copies, which suit only the machine that exported.
sys.path.append(str(FOLDER / "packages"))

from tunery.data.rows import BadRow  # noqa: E402
from tunery.runtimes.opening import open_export  # noqa: E402
from tunery.specs.context import Context  # noqa: E402
from tunery.specs.errors import TuneryError  # noqa: E402
from tunery.specs.inference import PredictSpec  # noqa: E402
from tunery.storage.model_info import INFO_FILE, ModelInfo  # noqa: E402


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        info = ModelInfo.read(FOLDER / INFO_FILE)
        on_gpu = arguments["model_instance_kind"] == "GPU"
        spec = PredictSpec(device=f"cuda:{arguments['model_instance_device_id']}" if on_gpu else "cpu")
        self._task, self._runner = info.task, open_export(FOLDER, info, spec, Context(), labelled=False)[1]

    def execute(self, requests: list[Any]) -> list[Any]:
        try:
            return self._answers(requests)
        except (TuneryError, BadRow, ValueError) as error:
            if len(requests) > 1:  # A bad request fails alone.
                return [self.execute([request])[0] for request in requests]
            return [triton.InferenceResponse(output_tensors=[], error=triton.TritonError(str(error)))]

    def _answers(self, requests: list[Any]) -> list[Any]:
        codec, rows = self._runner.codec, [_rows_of(request, self._runner.codec.sees) for request in requests]
        data = codec.dataset_of(self._task, (row for request in rows for row in request))
        predictions = iter(self._runner.predict(codec.encode(data, labelled=False)))
        responses = []
        for request in rows:
            answers = [next(predictions) for _ in request]
            tensors = [
                triton.Tensor(name, _column([answer[name] for answer in answers], kind))
                for name, kind in codec.prediction_fields.items()
            ]
            responses.append(triton.InferenceResponse(output_tensors=tensors))
        return responses


def _rows_of(request: Any, as_bytes: bool) -> list[dict[str, Any]]:
    columns = {
        one.name(): [cell if as_bytes else cell.decode() for cell in one.as_numpy().ravel()]
        for one in request.inputs()
    }
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _column(values: list[Any], kind: type) -> Any:
    if kind is float:
        return np.array(values, dtype=np.float32)[:, None]
    return np.array([(one if kind is str else json.dumps(one)).encode() for one in values], dtype=object)[
        :, None
    ]
