"""What a model folder records about its own training."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from tunery.specs.errors import InputError
from tunery.specs.results import TrainResult
from tunery.storage.documents import Document

INFO_FILE = "tunery.json"
TRAINED_ROWS_FILE = "trained_rows.npy"


class ExportInfo(BaseModel):
    """All that it takes to run an export without the model that it was made from."""

    format: str
    precision: str
    runtime: Literal["onnxruntime", "llama.cpp", "tensorrt"]
    file: str = Field(pattern=r"^([\w-]+/\d+/)?model\.(onnx|gguf|plan)$")
    """The tokenizer, or the settings for images, are beside it."""
    recipe: str | None = None
    rows_interact: bool = False
    """The rows of a batch share their scales, so each one's output depends a little on the others."""
    most_rows: int | None = None
    most_tokens: int
    sees: bool = False
    causal: bool = False
    uses_type_ids: bool = False
    filler_id: int = 0
    stop_ids: list[int] = []


class ModelInfo(Document):
    action: str = "train"
    task: str
    spec: dict[str, Any]
    data_fingerprint: str
    parent: str
    parent_identity: str | None = None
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
    """Of training. Absent from checkpoints."""
    report: dict[str, Any] | None = None
    """The result of any other action."""
    teacher: str | None = None
    """The model that this one was pruned or distilled from."""
    teacher_identity: str | None = None
    export: ExportInfo | None = None

    @property
    def is_four_bit(self) -> bool:
        return self.spec.get("method") == "qlora"

    def weight_files(self, folder: Path) -> list[Path]:
        return list(folder.glob(f"{self.export.file}*" if self.export else "*.safetensors"))


def read_info(model: str | Path) -> ModelInfo | None:
    path = Path(model) / INFO_FILE
    return ModelInfo.read(path) if path.is_file() else None


def read_trained_rows(model: str | Path) -> NDArray[np.uint64]:
    """Keys of the rows that this model or its ancestors were trained on."""
    path = Path(model) / TRAINED_ROWS_FILE
    try:
        return (
            np.array(np.lib.format.open_memmap(path, "r"), np.uint64)
            if path.is_file()
            else np.zeros(0, np.uint64)
        )
    except (OSError, ValueError, TypeError, EOFError):
        raise InputError(f"{path} is damaged. Restore it from a copy, or train again.") from None


def write_trained_rows(folder: Path, keys: NDArray[np.uint64]) -> None:
    np.save(folder / TRAINED_ROWS_FILE, keys, allow_pickle=False)


def spelt_keys(keys: NDArray[np.uint64]) -> list[str]:
    return [f"{key:016x}" for key in np.unique(keys).tolist()]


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
