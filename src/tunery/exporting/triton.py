"""A model repository for Triton: of ONNX, of a TensorRT engine, or of a Python model that takes text."""

import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx as onnx_library

from tunery.exporting import onnx, tensorrt, triton_bundle
from tunery.exporting.job import Job, Written
from tunery.runtimes.tensorrt import library as tensorrt_library
from tunery.storage import model_files
from tunery.storage.model_output import TRITON_CONFIG

_TYPES = {onnx_library.TensorProto.INT64: "TYPE_INT64", onnx_library.TensorProto.FLOAT: "TYPE_FP32"}


def attempts(job: Job) -> Iterator[Written]:
    options = job.spec.triton
    inside = f"{options.name}/{options.version}/"
    (version := job.folder / inside).mkdir(parents=True)
    if options.backend == "python":
        triton_bundle.write(version, job.codec.sees)
    builds = job.spec.format == "tensorrt" and tensorrt_library() is not None
    if job.spec.format == "tensorrt" and not builds:
        job.warn(
            "TensorRT or a GPU is missing here, so no engine was built. The repository holds the ONNX, which "
            "was checked on ONNX Runtime. Triton builds the engine on its own GPU, unchecked."
        )
    for written in _graphs(job, inside):
        inputs, outputs = _tensors_of(version / onnx.FILE)
        if job.spec.format == "tensorrt":
            written = replace(written, most_rows=options.max_batch_size, most_tokens=job.spec.max_length)
        if builds:
            tensorrt.build(job, version / onnx.FILE, version / tensorrt.FILE)
            written = replace(written, file=inside + tensorrt.FILE, runtime="tensorrt")
            lines = ['platform: "tensorrt_plan"', *_declared(inputs, outputs)]
        elif options.backend == "python":
            lines = ['backend: "python"', *_text_tensors(job), "instance_group [{ kind: KIND_CPU }]"]
        else:
            if written.rows_interact and options.max_batch_size > 1:
                job.warn(
                    "In dynamic int8 the rows of a batch share their scales, so Triton's batches may score a "
                    "little lower than was measured row by row. int8.method=calibrated has no such effect."
                )
            lines = ['backend: "onnxruntime"', *_declared(inputs, outputs)]
            lines += _accelerator(job, list(inputs)) if job.spec.format == "tensorrt" else []
        batching = (
            f"dynamic_batching {{ max_queue_delay_microseconds: {options.max_queue_delay_microseconds} }}"
        )
        lines = [f'name: "{options.name}"', f"max_batch_size: {options.max_batch_size}", *lines, batching]
        (version.parent / TRITON_CONFIG).write_text("\n".join(lines) + "\n")
        yield written


def _graphs(job: Job, inside: str) -> Iterator[Written]:
    if not isinstance(job.source, tuple):
        yield from onnx.attempts(job, inside)
        return
    folder, written = job.source
    graph = folder / written.file
    names = (path.name for path in graph.parent.iterdir())
    for name in model_files.matching(
        names, *model_files.SETTINGS, *model_files.VOCABULARIES, f"{onnx.FILE}*"
    ):
        shutil.copyfile(graph.with_name(name), job.folder / inside / name)
    yield replace(written, file=inside + onnx.FILE)


def _tensors_of(file: Path) -> list[dict[str, str]]:
    """The inputs and the outputs, each with its type and its axes after the batch."""
    graph = onnx_library.load(file, load_external_data=False).graph
    return [
        {
            tensor.name: f"data_type: {_TYPES[tensor.type.tensor_type.elem_type]} "
            f"dims: {[axis.dim_value or -1 for axis in tensor.type.tensor_type.shape.dim[1:]]}"
            for tensor in tensors
        }
        for tensors in (graph.input, graph.output)
    ]


def _declared(inputs: Mapping[str, str], outputs: Mapping[str, str]) -> list[str]:
    return [
        f'{side} [{{ name: "{name}" {facts} }}]'
        for side, tensors in (("input", inputs), ("output", outputs))
        for name, facts in tensors.items()
    ]


def _text_tensors(job: Job) -> list[str]:
    text, number = "data_type: TYPE_STRING dims: [1]", "data_type: TYPE_FP32 dims: [1]"
    inputs = dict.fromkeys(job.codec.text_fields, text)
    inputs |= dict.fromkeys(job.codec.optional_text_fields, f"{text} optional: true")
    return _declared(
        inputs,
        {name: number if kind is float else text for name, kind in job.codec.prediction_fields.items()},
    )


def _accelerator(job: Job, inputs: list[str]) -> list[str]:
    parameters = {"precision_mode": (job.spec.precision or "").upper()}
    for bound, shape in tensorrt.profile(job).items():
        sizes = "x".join(map(str, shape))
        parameters[f"trt_profile_{bound}_shapes"] = ",".join(f"{name}:{sizes}" for name in inputs)
    return [
        "instance_group [{ kind: KIND_GPU }]",
        "optimization { execution_accelerators { gpu_execution_accelerator [{",
        '  name: "tensorrt"',
        *(f'  parameters {{ key: "{key}" value: {json.dumps(value)} }}' for key, value in parameters.items()),
        "}] } }",
    ]
