"""Plain transformers against plain ONNX Runtime, one text at a time and in turns. Tokenising is not timed."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.processes import Json

ROUNDS = 5


def run(job: Json, _: Path) -> Json:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import torch
    import transformers

    (architecture,) = transformers.AutoConfig.from_pretrained(job["source"]).architectures
    network = getattr(transformers, architecture).from_pretrained(job["source"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["source"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(job["graph"], options)
    names = [one.name for one in session.get_inputs()]
    encoded = (
        tokenizer(*texts, truncation=True, max_length=384, return_tensors="pt") for texts in job["texts"]
    )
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
