"""ONNX, in 32, 16 or 8 bits."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from tunery.exporting import onnx_files, onnx_images
from tunery.exporting.job import Job, Written
from tunery.exporting.onnx_int8 import Quantiser
from tunery.exporting.onnx_trace import trace

FILE = "model.onnx"


def attempts(job: Job, inside: str = "") -> Iterator[Written]:
    """`inside` is a folder within the job's, with its slash."""
    spec, target = job.spec, job.folder / inside / FILE
    job.write_settings(target.parent)
    if spec.precision != "int8":
        _write_float(job, target)
        yield Written(inside + FILE, "onnxruntime")
        return
    _write_float(job, whole := job.scratch / FILE)
    quantiser = Quantiser(whole, job.examples, job.codec)
    calibrated = spec.int8.method == "calibrated"
    for recipe in quantiser.recipes(calibrated=calibrated, for_tensorrt=spec.format == "tensorrt"):
        quantiser.write(recipe, target)
        yield Written(inside + FILE, "onnxruntime", str(recipe), rows_interact=not calibrated)


def _write_float(job: Job, target: Path) -> None:
    network = job.model.network.cpu()
    for weight in network.parameters():  # Buffers, such as rotary frequencies, keep their bits.
        weight.data = weight.data.half() if job.spec.precision == "fp16" else weight.data.float()
    if job.codec.sees:  # But a norm's statistics go with its weights.
        network.to(network.dtype)
    (pieces := job.scratch / "traced").mkdir()
    if job.codec.sees:
        graph = onnx_images.trace(network, job.spec.task or "", pieces / FILE)
    else:
        # TensorRT fuses attention itself, and knows only the standard operators.
        fused, uses_type_ids = job.spec.format != "tensorrt", job.codec.model.uses_type_ids
        graph = trace(
            network, pieces / FILE, writes=job.codec.writes, uses_type_ids=uses_type_ids, fused=fused
        )
    onnx_files.save(graph, target)
    shutil.rmtree(pieces)
