"""The classifier with nothing of tunery: as Triton's `model.py`, and in a bare loop."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(Path(__file__).parent / "packages"))  # Triton's Python has no tokenizers of its own.

import onnxruntime
from tokenizers import Tokenizer


class Classifier:
    def __init__(self, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_padding()
        self._labels = json.loads((folder / "config.json").read_text())["id2label"]

    def __call__(self, texts: list[str]) -> list[str]:
        encodings = self._tokenizer.encode_batch(texts)
        ids, mask = (
            np.array([getattr(one, name) for one in encodings]) for name in ("ids", "attention_mask")
        )
        (logits,) = self._session.run(None, {"input_ids": ids, "attention_mask": mask})
        return [self._labels[str(best)] for best in logits.argmax(1)]


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        self._classify = Classifier(Path(__file__).parent)

    def execute(self, requests: list[Any]) -> list[Any]:
        import triton_python_backend_utils as triton

        labels = self._classify([request.inputs()[0].as_numpy()[0, 0].decode() for request in requests])
        tensors = (triton.Tensor("label", np.array([[label.encode()]], dtype=object)) for label in labels)
        return [triton.InferenceResponse([tensor]) for tensor in tensors]


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    """Sentences a second at each batch size: as they come, and with all of them sorted by length first."""
    classify, texts = Classifier(Path(job["folder"])), job["texts"]
    by_length = sorted(texts, key=lambda text: len(classify._tokenizer.encode(text)))
    classify(texts[:32])
    rates: dict[str, dict[int, float]] = {"unsorted": {}, "sorted": {}}
    for order, rows in (("unsorted", texts), ("sorted", by_length)):
        for size in job[order]:
            began = time.perf_counter()
            for start in range(0, len(rows), size):
                classify(rows[start : start + size])
            rates[order][size] = len(rows) / (time.perf_counter() - began)
    return rates
