"""ONNX Runtime."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from tunery.presets.machine import usable_threads
from tunery.runtimes.graphs import PAST, Tensors
from tunery.specs.errors import InputError, TuneryError
from tunery.storage.extras import require_export_extra
from tunery.storage.model_info import ExportInfo

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TENSORRT, _USUAL_SHAPE = "TensorrtExecutionProvider", (8, 128)
_ONLY_FATAL = 4


def library() -> Any:
    require_export_extra("ONNX", "onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def has_cuda() -> bool:
    return _CUDA in library().get_available_providers()


def providers_for(device: str | None, export: ExportInfo | None, present: Collection[str]) -> list[Any]:
    """Best first. ONNX Runtime goes on to the next if one's libraries are missing."""
    if device == "cpu" or _CUDA not in present:
        return [_CPU]
    gpu = {"device_id": (device or "").partition(":")[2] or "0"}
    # Other graphs have operators that TensorRT lacks, and without shapes it builds anew as requests grow.
    if _TENSORRT not in present or export is None or export.format != "tensorrt":
        return [(_CUDA, gpu), _CPU]
    precision = {} if export.precision == "fp32" else {f"trt_{export.precision}_enable": "True"}
    if export.sees:  # An engine for images is built for the batches that come.
        return [(_TENSORRT, gpu | precision), (_CUDA, gpu), _CPU]
    inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if export.uses_type_ids else [])]
    most = (export.most_rows or 1, export.most_tokens)
    shapes = {"min": (1, 1), "opt": tuple(map(min, _USUAL_SHAPE, most)), "max": most}
    options = {
        f"trt_profile_{bound}_shapes": ",".join(f"{name}:{rows}x{length}" for name in inputs)
        for bound, (rows, length) in shapes.items()
    } | precision
    return [(_TENSORRT, gpu | options), (_CUDA, gpu), _CPU]


class Session:
    name = "ONNX Runtime"

    def __init__(
        self, model: Path, device: str | None, export: ExportInfo | None = None, *, stays_alert: bool = False
    ) -> None:
        runtime = library()
        if device == "mps" or (device not in (None, "cpu") and not has_cuda()):
            raise InputError(
                f"This ONNX Runtime cannot use {device}. Set device=cpu; for CUDA, install onnxruntime-gpu."
            )
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = usable_threads(), _ONLY_FATAL
        options.enable_mem_pattern = False  # It would plan, and keep, a block of memory for each new shape.
        # Idle threads that spin take the cores from whatever runs next, but are ready for the next request.
        options.add_session_config_entry("session.force_spinning_stop", str(int(not stays_alert)))
        providers = providers_for(device, export, runtime.get_available_providers())
        try:
            self._session = runtime.InferenceSession(str(model), options, providers)
        except Exception as error:  # noqa: BLE001 - its errors share no narrower class
            raise InputError(f"ONNX Runtime cannot load {model}: {error}. Export the model again.") from None
        self.device = device or "cuda" if _CUDA in self._session.get_providers() else "cpu"
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Tensors) -> Tensors:
        try:
            return dict(zip(self._outputs, self._session.run(None, inputs), strict=True))
        except Exception as error:  # noqa: BLE001
            shape = "×".join(map(str, next(iter(inputs.values())).shape))
            raise TuneryError(
                f"ONNX Runtime failed on an input of {shape}: {' '.join(str(error).split())}"
            ) from None

    def empty_past(self, rows: int) -> Tensors:
        return {
            one.name: np.zeros((rows, one.shape[1], 0, one.shape[3]), "f2" if "16" in one.type else "f4")
            for one in self._session.get_inputs()
            if one.name.startswith(PAST)
        }
