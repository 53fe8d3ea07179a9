"""transformers against ONNX Runtime, one input at a time and in turns. Preparing it is not timed."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.processes import Json

ROUNDS, IMAGES = 5, 50


def run(job: Json, _: Path) -> Json:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import torch
    import transformers

    (architecture,) = transformers.AutoConfig.from_pretrained(job["source"]).architectures
    network = getattr(transformers, architecture).from_pretrained(job["source"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(job["graph"], options)
    names = [one.name for one in session.get_inputs()]
    encoded = _tokenised(job) if "texts" in job else _images(session.get_inputs()[0].shape[1:])
    batches = [{name: one[name] for name in names} for one in encoded]
    contenders: dict[str, Callable[[Any], object]] = {
        "eager": torch.inference_mode()(lambda batch: network(**batch)),
        "onnx": lambda batch: session.run(None, {name: one.numpy() for name, one in batch.items()}),
    }
    milliseconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _round in range(ROUNDS):
        for name, answer in contenders.items():
            time.sleep(0.5)  # The other's threads spin for a while.
            answer(batches[0])
            began = time.perf_counter()
            for batch in batches:
                answer(batch)
            milliseconds[name].append(1000 * (time.perf_counter() - began) / len(batches))
    return {name: median(rounds) for name, rounds in milliseconds.items()}


def _tokenised(job: Json) -> list[Any]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job["source"])
    return [tokenizer(*texts, truncation=True, max_length=384, return_tensors="pt") for texts in job["texts"]]


def _images(shape: list[int]) -> list[Any]:
    """What an image shows does not change its time."""
    import torch

    return [{"pixel_values": torch.randn(1, *shape)} for _ in range(IMAGES)]
