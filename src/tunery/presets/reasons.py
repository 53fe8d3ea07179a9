"""A line for each of the planner's choices, which says why it was made."""

import math
from typing import NamedTuple

from tunery.presets import fitting, recipes
from tunery.presets.memory_use import trained_weights
from tunery.presets.workload import Run
from tunery.specs.errors import count
from tunery.specs.registry import QUESTION_ANSWERING, TOKEN_CLASSIFICATION


class GivenUp(NamedTuple):
    """What had to yield for the run to fit in memory."""

    length: bool
    method: bool
    precision: bool


def for_run(run: Run, length: int, usual_longest: int, has_head: bool, given_up: GivenUp) -> dict[str, str]:
    steps = math.ceil(run.work.examples / run.batch_size)
    is_little = recipes.epochs(run.task, steps) > recipes.epochs(run.task, 1 << 30)
    passes = "Little data needs more passes to get enough steps" if is_little else "Enough for this much data"
    recomputing = "needs the memory that this saves" if run.recompute else "fits without the extra work"
    longest = count(run.work.longest, "token")
    lines = {
        "method": _method(run, given_up),
        "train.precision": _precision(run, given_up),
        "train.max_length": _length(run, length, usual_longest, given_up),
        "train.batch_size": f"It makes {count(steps, 'step')} of the {count(run.work.examples, 'example')}.",
        "train.micro_batch_tokens": _split(run),
        "train.activation_checkpointing": f"The longest example, of {longest}, {recomputing}.",
        "train.learning_rate": _rate(run, has_head),
        **_layout(run),
        "train.epochs": f"{passes}; the best model along the way is kept.",
    }
    if run.sees:
        del lines["train.activation_checkpointing"]
        lines["method"] = "The layers that are not frozen are trained whole."
        lines["train.learning_rate"] = f"The usual rate for {run.model.family} with so many layers frozen."
    return lines


def _layout(run: Run) -> dict[str, str]:
    layout, fits = run.layout, "No more pieces are needed for the model to fit."
    return {
        "parallel.data": "The processes that are left each take a share of the examples, which is fastest.",
        "parallel.shards": "A whole model in each process would not fit." if layout.shards > 1 else fits,
        "parallel.tensor": "Shards alone would not fit." if layout.tensor > 1 else fits,
    }


def _method(run: Run, given_up: GivenUp) -> str:
    if run.method == "qlora":
        because = "LoRA would not fit in memory" if given_up.method else "It was trained that way"
        return f"{because}, so the frozen layers are held in 4 bits."
    if given_up.method:
        return "Training all the weights would not fit in memory."
    if run.frozen_layers and run.seq2seq and not run.adapts:
        return "The layers that are not frozen are trained whole."
    if run.adapts:
        share = trained_weights(run) / run.model.parameters
        return f"It adds {share:.1%} to the model and trains that, which saves memory and keeps its skills."
    return "There is memory to train all the weights, which usually scores best."


def _precision(run: Run, given_up: GivenUp) -> str:
    if given_up.precision:
        return "32 bits would not fit in memory."
    if run.device == "cuda" and run.precision == "fp32":
        return "This GPU has no bf16, and the model's values overflow in fp16."
    return {
        "fp32": "Exact, and the safe choice without an NVIDIA GPU.",
        "bf16": "The GPU's fastest format that needs no loss scaling.",
        "fp16": "It is fast, and this GPU has no bf16.",
    }[run.precision]


def _length(run: Run, length: int, usual_longest: int, given_up: GivenUp) -> str:
    if given_up.length:
        return "Longer examples would not fit in memory."
    if length >= usual_longest:
        return f"99% of the rows have at most {usual_longest:,} tokens, and a short row costs only its own."
    if run.task in (QUESTION_ANSWERING, TOKEN_CLASSIFICATION):
        return "Longer rows are read in overlapping windows."
    if length == run.model.max_length:
        return "The most that the model can read."
    return "Some rows are longer, but reading all of them would be slow."


def _split(run: Run) -> str:
    parts = run.step_tokens()[1]
    limit = "would not fit" if run.part_tokens < fitting.fastest_part(run) else "are no faster"
    how = "at once" if parts == 1 else f"in about {parts} parts, with the same result"
    return f"A step is computed {how}; larger parts {limit}."


def _rate(run: Run, has_head: bool) -> str:
    method = "LoRA" if run.adapts else "full tuning"
    is_halved = has_head and run.method == "full" and not (run.model.causal or run.seq2seq)
    halved = ", halved as it already does the task" if is_halved else ""
    return f"The usual rate for {method} of a model {run.model.hidden:,} wide{halved}."
