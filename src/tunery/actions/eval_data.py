"""Finds the evaluation data that goes with some training data."""

from tunery.data.dataset import Dataset
from tunery.data.reading import TO_VALIDATE, read_dataset
from tunery.data.request import VALIDATION
from tunery.specs.context import Inputs
from tunery.specs.data import DataOptions


def read_eval_data(
    inputs: Inputs,
    data: Dataset,
    options: DataOptions,
    split: str | None,
    *,
    use_own_validation: bool = True,
    joins_lines: bool = False,
) -> Dataset | None:
    """What was given as such, or else the source's validation part. Its test part is never taken unasked."""
    if inputs.eval is not None:
        source, options = inputs.eval, options.model_copy(update={"files": None, "sheet": None})
    elif split or (use_own_validation and VALIDATION in data.splits and data.split != VALIDATION):
        source, options = inputs.data, options.model_copy(update={"sheet": None})
    else:
        return None
    return read_dataset(
        source,
        task=data.task,
        options=options.model_copy(update={"split": split}),
        splits=TO_VALIDATE,
        joins_lines=joins_lines,
    )
