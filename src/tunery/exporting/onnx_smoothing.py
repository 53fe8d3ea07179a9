"""Prepares a graph for 8 bits, without changing what it computes.

A few channels of a transformer's activations are hundreds of times larger than the rest, and one scale
cannot serve them all. So each channel is divided by a factor that its weights are multiplied by, as in
SmoothQuant (Xiao et al., 2023).
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tunery.engine.examples import Floats
from tunery.exporting import onnx_files
from tunery.runtimes.graphs import Tensors
from tunery.runtimes.onnx import Session

# On a DistilBERT classifier, this leaves 0.4 of the error without it; 0.5 and 0.9 leave 0.7 and 0.8.
_SHARE_FOR_THE_WEIGHTS = 0.7
_ACTIVATION_STEPS, _WEIGHT_STEPS = 128, 64


@dataclass
class _Seen:
    """Of one tensor, for each example."""

    peaks: list[Floats] = field(default_factory=list)
    powers: list[Floats] = field(default_factory=list)
    usual_norms: list[float] = field(default_factory=list)

    def add(self, values: Floats) -> None:
        tokens = values.reshape(-1, values.shape[-1])
        squares = np.square(tokens)
        self.peaks.append(np.sqrt(squares.max(0)))
        self.powers.append(squares.mean(0))
        # The median, or the few tokens with outliers would hide what they do to the others.
        self.usual_norms.append(float(np.sqrt(np.median(squares.sum(1)))))


def smooth(file: Path, inputs_for: Callable[[Session], Iterable[Tensors]]) -> list[str]:
    """Rewrites the file. Gives its products with a weight, from the one that rounding disturbs most."""
    model = onnx.load(file)
    graph = model.graph
    weights = {weight.name: weight for weight in graph.initializer}
    _split_biases_off(graph)
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    seen = _watch(model, products, file, inputs_for)

    uses = Counter(name for node in graph.node for name in node.input)
    readers = defaultdict(list)
    for node in products:
        readers[node.input[0]].append(node)
    harm, dividers = {}, {}
    for given, nodes in readers.items():
        matrices = [numpy_helper.to_array(weights[node.input[1]]) for node in nodes]
        peaks = np.max(seen[given].peaks, axis=0)
        factors = np.ones_like(peaks)
        if all(uses[node.input[1]] == 1 for node in nodes):
            factors = _factors(peaks, np.max([np.abs(matrix).max(1) for matrix in matrices], axis=0))
        graph.initializer.append(numpy_helper.from_array(1 / factors, f"{given}.factors"))
        dividers[nodes[0].name] = helper.make_node("Mul", [given, f"{given}.factors"], [f"{given}.smooth"])
        for node, matrix in zip(nodes, matrices, strict=True):
            scaled = matrix * factors[:, None]
            weights[node.input[1]].CopyFrom(numpy_helper.from_array(scaled, node.input[1]))
            node.input[0] = f"{given}.smooth"
            noise = _rounding_noise(peaks / factors, np.mean(seen[given].powers, axis=0) / factors**2, scaled)
            harm[node.name] = noise / (np.mean(seen[node.output[0]].usual_norms) + 1e-12)
    for place, node in reversed(list(enumerate(graph.node))):
        if node.name in dividers:
            graph.node.insert(place, dividers[node.name])
    onnx_files.save(model, file)
    return sorted(harm, key=harm.__getitem__, reverse=True)


def _factors(peaks: Floats, weight_peaks: Floats) -> Floats:
    """A channel that was quiet on these examples may not be on others, so none counts as below the median."""
    activations, weights = (
        np.maximum(one, max(float(np.median(one)), 1e-6)) for one in (peaks, weight_peaks)
    )
    return (activations**_SHARE_FOR_THE_WEIGHTS / weights ** (1 - _SHARE_FOR_THE_WEIGHTS)).astype(np.float32)


def _rounding_noise(peaks: Floats, powers: Floats, matrix: Floats) -> float:
    """In a token's output, up to a constant: from rounding the input, and from rounding the weights."""
    of_input = peaks.max() / _ACTIVATION_STEPS * np.linalg.norm(matrix)
    of_weights = np.sqrt(powers.sum()) * np.linalg.norm(np.abs(matrix).max(0)) / _WEIGHT_STEPS
    return float(np.hypot(of_input, of_weights))


def _split_biases_off(graph: Any) -> None:
    """GPT-2's layers are traced as Gemm, which the quantiser would skip. A head is too, but transposed."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Gemm" and not any(
            one.name.startswith("trans") and one.i for one in node.attribute
        ):
            product = f"{node.output[0]}.product"
            graph.node.insert(place + 1, helper.make_node("Add", [product, node.input[2]], list(node.output)))
            node.CopyFrom(helper.make_node("MatMul", node.input[:2], [product], node.name))


def _watch(
    model: Any, products: list[Any], file: Path, inputs_for: Callable[[Session], Iterable[Tensors]]
) -> dict[str, _Seen]:
    seen = {tensor: _Seen() for node in products for tensor in (node.input[0], node.output[0])}
    watched, outputs = onnx.ModelProto(), {output.name for output in model.graph.output}
    watched.CopyFrom(model)
    watched.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(seen.keys() - outputs)))
    onnx_files.save(watched, file)
    del watched
    session = Session(file, "cpu")
    for inputs in inputs_for(session):
        found = session.run(inputs)
        for tensor, facts in seen.items():
            facts.add(found[tensor])
    return seen
