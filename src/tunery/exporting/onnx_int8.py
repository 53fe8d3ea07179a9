"""Brings a graph's matrix products to 8 bits, by recipes that leave more and more of them in float."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tunery.engine.examples import Example
from tunery.exporting import onnx_cpu, onnx_files
from tunery.exporting.onnx_smoothing import smooth
from tunery.runtimes.graphs import Tensors
from tunery.runtimes.onnx import Session, library
from tunery.tasks.codec import Codec

_LONGEST_EXAMPLE = 384
_SHARES_IN_FLOAT = (0.0, 0.1, 0.25, 0.5)
_CONVOLVING, _IN_A_RESNET = (
    ("Conv", "Relu", "Add", "MaxPool"),
    re.compile(r"/(embedder|encoder/stages\.\d+)/"),
)


@dataclass(frozen=True)
class Recipe:
    calibrated: bool
    symmetric: bool
    """TensorRT takes no zero point."""
    reduced_range: bool
    in_float: int

    def __str__(self) -> str:
        parts = ["calibrated" if self.calibrated else "dynamic", "per channel"]
        parts += ["reduced range"] if self.reduced_range else []
        return ", ".join(parts + ([f"{self.in_float} in float"] if self.in_float else []))


class Quantiser:
    def __init__(self, graph: Path, examples: Sequence[Example], codec: Codec) -> None:
        self._graph, self._sees = graph, codec.sees
        self._inputs = [codec.graph_inputs([one if codec.sees else _shortened(one)]) for one in examples]
        self._products = smooth(graph, self._complete_inputs)
        nodes = onnx.load(graph, load_external_data=False).graph.node
        self._residual_network = [
            node.name for node in nodes if node.op_type in _CONVOLVING and _IN_A_RESNET.search(node.name)
        ]

    def recipes(self, *, calibrated: bool, for_tensorrt: bool) -> Iterator[Recipe]:
        """Weights get 7 bits, because 8 saturate on a CPU without VNNI, and one may be what serves it."""
        if for_tensorrt:
            yield Recipe(calibrated, True, False, 0)
        parts = len(self._convolving(calibrated) or self._products)
        for count in dict.fromkeys(math.ceil(share * parts) for share in _SHARES_IN_FLOAT):
            yield Recipe(calibrated, for_tensorrt, True, count)

    def write(self, recipe: Recipe, target: Path) -> None:
        library()
        from onnxruntime import quantization

        rough, convolving = self._graph.with_name("int8.onnx"), self._convolving(recipe.calibrated)
        options: dict[str, Any] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        settings = {
            "op_types_to_quantize": list(_CONVOLVING) if convolving else ["MatMul"],
            "nodes_to_quantize": (convolving or self._products)[recipe.in_float :],
            "per_channel": True,
            "reduce_range": recipe.reduced_range,
            "use_external_data_format": onnx_files.is_in_pieces(self._graph),
            "extra_options": options,
        }
        Path(f"{rough}.data").unlink(missing_ok=True)
        with _quiet():
            if recipe.calibrated:
                options |= {
                    "OpTypesToExcludeOutputQuantization": ["MatMul"],
                    "ActivationSymmetric": recipe.symmetric,
                }
                kind = quantization.QuantType.QInt8 if recipe.symmetric else quantization.QuantType.QUInt8
                reader = _Reader(iter(self._inputs))
                quantization.quantize_static(self._graph, rough, reader, activation_type=kind, **settings)
            else:
                quantization.quantize_dynamic(self._graph, rough, **settings)
        model = onnx.load(rough)
        if not recipe.symmetric:
            if not self._sees:
                _quantise_words(model.graph)
            onnx_cpu.streamline(model.graph)
        onnx_files.save(model, target)

    def _convolving(self, calibrated: bool) -> list[str]:
        """A ResNet stays in 8 bits from layer to layer, which needs scales that are known beforehand."""
        return self._residual_network if calibrated else []

    def _complete_inputs(self, session: Session) -> list[Tensors]:
        """A decoder's also need its empty cache, whose shapes only a session tells."""
        if past := session.empty_past(1):
            for one in self._inputs:
                one.update(past, position_ids=one["attention_mask"].cumsum(1) - 1)
        return self._inputs


@dataclass
class _Reader:
    inputs: Iterator[Tensors]

    def get_next(self) -> Tensors | None:
        return next(self.inputs, None)


def _shortened(example: Example) -> Example:
    return example.only(np.arange(min(len(example), _LONGEST_EXAMPLE)))


def _quantise_words(graph: Any) -> None:
    """Each word gets its own scale. ONNX Runtime's quantiser would give the whole table one."""
    tables = {weight.name: weight for weight in graph.initializer if len(weight.dims) == 2}
    lookups = [node for node in graph.node if node.op_type == "Gather" and node.input[0] in tables]
    lookup = max(lookups, key=lambda node: tables[node.input[0]].dims[0], default=None)
    if lookup is None or sum(lookup.input[0] in node.input for node in graph.node) > 1:
        return
    (name, ids), words = lookup.input, lookup.output[0]
    rows = numpy_helper.to_array(tables[name])
    scales = np.maximum(np.abs(rows).max(1, keepdims=True), 1e-30) / 127
    tables[name].CopyFrom(numpy_helper.from_array((rows / scales).round().astype(np.int8), name))
    graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
    lookup.output[0] = f"{words}.int8"
    place = list(graph.node).index(lookup) + 1
    for node in (
        helper.make_node("Mul", [f"{words}.float", f"{words}.scales"], [words]),
        helper.make_node("Gather", [f"{name}.scales", ids], [f"{words}.scales"]),
        helper.make_node("Cast", [f"{words}.int8"], [f"{words}.float"], to=onnx.TensorProto.FLOAT),
    ):
        graph.node.insert(place, node)
    for described in [one for one in graph.value_info if one.name == name]:
        graph.value_info.remove(described)


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser advises on the root logger, and prints."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(StringIO()):
            yield
    finally:
        logging.disable(before)
