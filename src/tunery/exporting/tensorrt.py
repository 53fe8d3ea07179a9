"""Builds a TensorRT engine from an ONNX file, whose own types decide the precision."""

from pathlib import Path

import numpy as np

from tunery.exporting.job import Job
from tunery.runtimes.tensorrt import library
from tunery.specs.errors import TuneryError

FILE = "model.plan"
_USUAL_ROWS = 8


def profile(job: Job) -> dict[str, tuple[int, ...]]:
    """The least, the usual and the greatest shape of an input."""
    rows, usual = job.spec.triton.max_batch_size, int(np.median([*map(len, job.examples)]))
    if job.codec.sees:
        [image] = job.codec.graph_inputs(job.examples[:1]).values()
        counts = {"min": 1, "opt": min(_USUAL_ROWS, rows), "max": rows}
        return {bound: (count, *image.shape[1:]) for bound, count in counts.items()}
    return {"min": (1, 1), "opt": (min(_USUAL_ROWS, rows), usual), "max": (rows, job.codec.model.max_length)}


def build(job: Job, graph: Path, target: Path) -> None:
    trt = library()
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        raise TuneryError(
            f"TensorRT cannot read the model: {parser.get_error(0)}. It must be version 10 or later."
        )
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    for number in range(network.num_inputs):
        shapes.set_shape(network.get_input(number).name, *profile(job).values())
    config.add_optimization_profile(shapes)
    config.clear_flag(trt.BuilderFlag.TF32)  # Or fp32 would quietly mean 19 bits.
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise TuneryError(
            "TensorRT could not build the engine, and its log above says why. If memory ran out, lower "
            "triton.max_batch_size or max_length."
        )
    target.write_bytes(bytes(engine))
