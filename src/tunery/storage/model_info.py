"""What a model folder records about its own training."""

import hashlib
from pathlib import Path
from typing import Any

from tunery.specs.results import TrainResult
from tunery.storage.documents import Document

INFO_FILE = "tunery.json"
TRAINED_ROWS_FILE = "trained_rows.json"


class ModelInfo(Document):
    task: str
    spec: dict[str, Any]
    data_fingerprint: str
    parent: str
    base_identity: str | None = None
    """Of the weights that a LoRA adapter was trained on."""
    metrics: dict[str, float]
    labels: list[str] = []
    takes_pairs: bool = False
    held_out: list[str] = []
    """Keys of the rows that were kept out of training."""
    run: str
    """The identity of the run that wrote the model."""
    result: TrainResult | None = None
    """Absent from checkpoints."""


class TrainedRows(Document):
    """Keys of the rows that this model or its ancestors were trained on."""

    keys: list[str]


def read_info(model: str | Path) -> ModelInfo | None:
    path = Path(model) / INFO_FILE
    return ModelInfo.read(path) if path.is_file() else None


def read_trained_rows(model: str | Path) -> frozenset[str]:
    path = Path(model) / TRAINED_ROWS_FILE
    return frozenset(TrainedRows.read(path).keys if path.is_file() else ())


def model_identity(model: str) -> str:
    """A hub name, or a digest of a folder's weights that survives moving the folder."""
    if not Path(model).is_dir():
        return model
    digest = hashlib.sha256()
    for file in sorted([*Path(model).glob("*.safetensors"), *Path(model).glob("*model*.bin")]):
        size = file.stat().st_size
        with file.open("rb") as weights:
            # Samples from all over the file tell models apart without reading gigabytes.
            for offset in range(0, size, max(size // 1024, 4096)):
                weights.seek(offset)
                digest.update(weights.read(4096))
    return digest.hexdigest()
