"""ONNX, in 32, 16 or 8 bits."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from tunery.exporting import onnx_files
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
    quantiser = Quantiser(whole, job.examples, job.codec.model.filler_id)
    calibrated = spec.int8.method == "calibrated"
    for recipe in quantiser.recipes(calibrated=calibrated, for_tensorrt=spec.format == "tensorrt"):
        quantiser.write(recipe, target)
        yield Written(inside + FILE, "onnxruntime", str(recipe), rows_interact=not calibrated)


def _write_float(job: Job, target: Path) -> None:
    network = job.model.network.cpu()
    for weight in network.parameters():  # Buffers, such as rotary frequencies, keep their bits.
        weight.data = weight.data.half() if job.spec.precision == "fp16" else weight.data.float()
    (pieces := job.scratch / "traced").mkdir()
    facts = job.codec.model
    # TensorRT fuses attention itself, and knows only the standard operators.
    fused = job.spec.format != "tensorrt"
    graph = trace(
        network, pieces / FILE, writes=job.codec.writes, uses_type_ids=facts.uses_type_ids, fused=fused
    )
    onnx_files.save(graph, target)
    shutil.rmtree(pieces)
