"""An ONNX file holds at most 2 GB. Beyond that, the weights go in one more file beside it."""

from pathlib import Path
from typing import Any

import onnx

MOST_BYTES, _SMALL_BYTES = 1_900_000_000, 1024


def save(model: Any, file: Path) -> None:
    data = Path(f"{file}.data")
    data.unlink(missing_ok=True)  # onnx would add to it.
    is_large = sum(len(weight.raw_data) for weight in model.graph.initializer) > MOST_BYTES
    for weight in model.graph.initializer if is_large else ():
        if len(weight.raw_data) > _SMALL_BYTES:  # onnx's own switch looks for the file in the wrong folder.
            onnx.external_data_helper.set_external_data(weight, data.name)
    onnx.save(model, file)


def is_in_pieces(file: Path) -> bool:
    return Path(f"{file}.data").exists()
