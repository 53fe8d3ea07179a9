"""`predict`: one prediction for each input, in order."""

import json
import os
from pathlib import Path

from tunery.actions.inference import get_ready, read_for_model
from tunery.actions.reporting import shown
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError
from tunery.specs.inference import PredictSpec
from tunery.specs.results import PredictResult
from tunery.storage.files import write_text


def run(spec: PredictSpec, inputs: Inputs, context: Context) -> PredictResult:
    if context.out is not None:
        _check_out(context.out, inputs.data, context.overwrite)
    spec, data = read_for_model(spec, inputs.data, context, labelled=False)
    ready = get_ready(spec, data, context, labelled=False)
    context.stage("Predicting")
    predictions = ready.runner.predict(ready.encoded, context.progress)
    if cut := sum(prediction.get("finish_reason") == "length" for prediction in predictions):
        context.warn(f"{cut:,} of {len(predictions):,} replies were cut off. Raise generate.max_new_tokens.")
    if context.out is not None:
        context.out.parent.mkdir(parents=True, exist_ok=True)
        write_text(context.out, "".join(json.dumps(prediction) + "\n" for prediction in predictions))
    return PredictResult(
        model=spec.model or "",
        task=data.task,
        metrics={},
        spec=shown(ready.spec),
        warnings=context.warnings,
        fast_path=ready.spec.fast_path,
        predictions=predictions,
        out=None if context.out is None else str(context.out),
    )


def _check_out(out: Path, data: object, overwrite: bool) -> None:
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a file. Name one, such as predictions.jsonl.")
    if out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".gz"):
        raise InputError(
            f"Predictions are written as JSON Lines, which {out.name} would hide. Name it .jsonl."
        )
    if out.exists() and isinstance(data, str | Path) and Path(data).exists() and out.samefile(data):
        raise InputError(f"{out} is the input. Choose another --out.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Choose another --out, or add --overwrite to replace it.")
    nearest = next(folder for folder in out.resolve().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"Cannot write {out}, because {nearest} is no writable folder. Choose another --out."
        )
