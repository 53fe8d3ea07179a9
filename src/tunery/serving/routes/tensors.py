"""KServe v2's tensors, as JSON and in binary."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from starlette.responses import Response

from tunery.data.rows import quoted
from tunery.serving.errors import Refusal, require_few
from tunery.serving.routes.exchange import json_bytes, json_object, json_response
from tunery.serving.settings import MOST_ROWS
from tunery.specs.errors import suggest

HEADER_LENGTH = "Inference-Header-Content-Length"
_INTEGERS = {"INT64": "<i8", "INT32": "<i4"}
_LENGTH = struct.Struct("<I")

Values = NDArray[Any]
"""Strings are objects."""


@dataclass(frozen=True)
class Asked:
    id: str | None
    inputs: dict[str, Values]
    outputs: dict[str, bool] | None
    """Whether each is wanted in binary. None for all."""
    is_binary: bool


def read_request(body: bytes, header_length: str | None, known: Mapping[str, str]) -> Asked:
    """`known` has the datatype of each input that the model takes."""
    if header_length is None:
        header_length = str(len(body))
    if not (header_length.isdecimal() and len(header_length) < 12 and int(header_length) <= len(body)):
        raise Refusal(f"{HEADER_LENGTH} must be the length of the JSON that starts the body.")
    header, binary = json_object(body[: int(header_length)]), memoryview(body)[int(header_length) :]
    inputs: dict[str, Values] = {}
    for tensor in _named(header.get("inputs"), "inputs"):
        if (name := tensor["name"]) not in known:
            raise Refusal(f"The model has no input {quoted(name)}. {suggest(name[:100], known)}")
        size = _parameters(tensor).get("binary_data_size")
        if size is not None and not (type(size) is int and 0 <= size <= len(binary)):
            raise Refusal(
                f"Input '{name}' has the binary_data_size {quoted(size)}, but {len(binary)} bytes follow."
            )
        inputs[name] = _values(tensor, known[name], None if size is None else binary[:size])
        binary = binary[size or 0 :]
    if len(binary):
        raise Refusal(f"{len(binary)} bytes of the body belong to no input. Check each binary_data_size.")
    if not isinstance(header.get("id", ""), str | None):
        raise Refusal("The id must be a string.")
    is_binary = bool(_parameters(header).get("binary_data_output"))
    wanted = _named(header["outputs"], "outputs") if header.get("outputs") else ()
    outputs = {one["name"]: bool(_parameters(one).get("binary_data", is_binary)) for one in wanted}
    return Asked(header.get("id"), inputs, outputs or None, is_binary)


def response(
    asked: Asked, labels: tuple[str, str], outputs: Mapping[str, Values], warnings: Sequence[str]
) -> Response:
    described, binary = [], []
    for name, is_binary in (asked.outputs or dict.fromkeys(outputs, asked.is_binary)).items():
        values = outputs[name]
        is_text = values.dtype == object
        tensor: dict[str, Any] = {
            "name": name,
            "datatype": "BYTES" if is_text else "FP32",
            "shape": values.shape,
        }
        if is_binary:
            binary.append(_packed(values) if is_text else values.astype("<f4").tobytes())
            described.append(tensor | {"parameters": {"binary_data_size": len(binary[-1])}})
        else:
            described.append(tensor | {"data": values.ravel().tolist()})
    header: dict[str, Any] = {"model_name": labels[0], "model_version": labels[1], "outputs": described}
    header |= {"id": asked.id} if asked.id else {}
    header |= {"parameters": {"warnings": " ".join(warnings)}} if warnings else {}
    if not binary:
        return json_response(header)
    start = json_bytes(header)
    return Response(
        b"".join([start, *binary]), 200, {HEADER_LENGTH: str(len(start))}, "application/octet-stream"
    )


def _named(listed: Any, what: str) -> list[dict[str, Any]]:
    is_whole = isinstance(listed, list) and all(
        isinstance(one, dict) and isinstance(one.get("name"), str) for one in listed
    )
    if not (is_whole and listed):
        raise Refusal(f"'{what}' must be a list of one or more objects, each with a name.")
    if len({one["name"] for one in listed}) < len(listed):
        raise Refusal(f"'{what}' has a name twice. Give each tensor once.")
    return list(listed)


def _parameters(owner: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(parameters := owner.get("parameters") or {}, dict):
        raise Refusal("'parameters' must be an object.")
    for name in parameters.keys() & {"classification", "shared_memory_region"}:
        if parameters[name]:
            raise Refusal(f"This server does not offer the parameter {name}. Leave it out.")
    return parameters


def _values(tensor: Mapping[str, Any], wanted: str, binary: memoryview | None) -> Values:
    name, shape, datatype = tensor["name"], tensor.get("shape", []), tensor.get("datatype")
    if datatype not in (["BYTES"] if wanted == "BYTES" else list(_INTEGERS)):
        raise Refusal(f"Input '{name}' has the datatype {quoted(datatype)}. Send it as {wanted}.")
    is_shape = isinstance(shape, list) and all(type(size) is int and 0 < size < 1 << 31 for size in shape)
    if not (is_shape and (len(shape) == 2 if wanted != "BYTES" else len(shape) == 1 or shape[1:] == [1])):
        right = "[rows, 1]" if wanted == "BYTES" else "[rows, tokens]"
        raise Refusal(f"Input '{name}' has the shape {quoted(shape)}. It must be {right}, and not empty.")
    require_few(shape[0], MOST_ROWS, "inputs")
    if binary is None and not isinstance(tensor.get("data"), list):
        raise Refusal(f"Input '{name}' has neither a list of data nor a binary_data_size.")
    count = math.prod(shape)
    if binary is None:
        values = _from_json(name, tensor["data"], str if wanted == "BYTES" else int)
    elif wanted == "BYTES":
        values = np.array(list(_unpacked(name, binary, count)), dtype=object)
    else:
        width = np.dtype(_INTEGERS[datatype]).itemsize
        if len(binary) != count * width:
            raise Refusal(
                f"Input '{name}' has {len(binary)} bytes, but {shape} in {datatype} needs {count * width}."
            )
        values = np.frombuffer(binary, _INTEGERS[datatype]).astype(np.int64)
    if len(values) != count:
        raise Refusal(f"Input '{name}' has {len(values)} values, but its shape {shape} needs {count}.")
    return values.reshape(shape)


def _from_json(name: str, data: list[Any], kind: type) -> Values:
    flat = [value for row in data for value in (row if isinstance(row, list) else [row])]
    for value in flat:
        if (isinstance(value, int) and abs(value) >> 63) or type(value) is not kind:
            raise Refusal(
                f"Input '{name}' holds {quoted(value)}. Give {'strings' if kind is str else 'integers'}."
            )
    return np.array(flat, dtype=object if kind is str else np.int64)


def _unpacked(name: str, binary: memoryview, count: int) -> Iterator[str | bytes]:
    end = 0
    for number in range(1, count + 1):
        start = end + _LENGTH.size
        if start > len(binary) or (end := start + _LENGTH.unpack_from(binary, end)[0]) > len(binary):
            raise Refusal(
                f"Input '{name}' ends inside value {number} of {count}. Each needs its length first."
            )
        try:
            yield bytes(binary[start:end]) if name in ("image", "audio") else str(binary[start:end], "utf-8")
        except UnicodeDecodeError:
            raise Refusal(f"Value {number} of input '{name}' is not UTF-8. Encode the text so.") from None
    if end < len(binary):
        raise Refusal(f"Input '{name}' has more values than the {count} of its shape.")


def _packed(values: Values) -> bytes:
    return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, values.ravel()))
