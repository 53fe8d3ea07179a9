"""Trains with tunery, on the batches that Trainer draws for the same seed, and predicts the test records.

The order of the batches moves a short run's score by more than anything else that the seed decides. With
different orders, a few seeds of each side would compare their luck.
"""

from pathlib import Path
from typing import Any
from unittest import mock

import torch

import tunery
from tunery.engine.order import BatchOrder


def trainers_permutation(examples: int, seed: int, epoch: int) -> Any:
    return torch.randperm(examples, generator=torch.Generator().manual_seed(seed + epoch)).numpy()


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    with mock.patch.object(BatchOrder, "permutation", staticmethod(trainers_permutation)):
        result = tunery.train(job["train"], model=job["model"], out=out, spec=job["spec"], overwrite=True)
    predictions = tunery.predict(result.model, job["test"]).predictions
    return {"predictions": list(predictions), "fast_path": result.fast_path}
