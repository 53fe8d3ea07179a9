"""An ONNX file holds at most 2 GB. Beyond that, the weights go in one more file beside it."""

from pathlib import Path
from typing import Any

import onnx

MOST_BYTES = 1_900_000_000


def save(model: Any, file: Path) -> None:
    data = Path(f"{file}.data")
    data.unlink(missing_ok=True)  # onnx would add to it.
    is_large = sum(len(weight.raw_data) for weight in model.graph.initializer) > MOST_BYTES
    onnx.save(model, file, save_as_external_data=is_large, location=data.name)


def is_in_pieces(file: Path) -> bool:
    return Path(f"{file}.data").exists()
