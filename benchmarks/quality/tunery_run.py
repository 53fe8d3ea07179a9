"""Trains with tunery and predicts the test records."""

from pathlib import Path
from typing import Any

import tunery


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    result = tunery.train(job["train"], model=job["model"], out=out, spec=job["spec"], overwrite=True)
    predictions = tunery.predict(result.model, job["test"]).predictions
    return {"predictions": list(predictions), "fast_path": result.fast_path}
