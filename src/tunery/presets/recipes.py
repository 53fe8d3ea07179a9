"""The settings that a run gets where the user gave none."""

import math
from dataclasses import dataclass

from tunery.presets.architecture import Architecture
from tunery.presets.seq2seq_models import T5_FAMILIES, is_seq2seq
from tunery.specs.registry import CLASSIFIERS, CORPUS_TASKS, PREFERENCE, TASKS, TEXT_REGRESSION, kind_of

USUAL_LENGTH = {
    "text-classification": 256,
    "multi-label-classification": 256,
    "text-regression": 256,
    "text-to-text": 256,
    "speech-recognition": 448,
    "token-classification": 256,
    "question-answering": 384,
    "chat": 2048,
    "preference": 1024,
    "language-modeling": 512,
    "masked-language-modeling": 256,
}
# If a fitted head makes under this share of the errors of guessing, tuning gets a share of the usual rate.
FEW_ERRORS_LEFT, GENTLE_SHARE = 0.15, 1 / 3
# A plan cannot fit the head. It expects few errors left if the words alone leave under this share.
FEW_ERRORS_LEFT_BY_WORDS = 0.35
# Preferences only adjust a model that answers already. The share has not been tuned.
PREFERENCE_RATE_SHARE = 0.1
LORA_RANK = 16
PATIENCE = 4
TEMPERATURE = 2
# A teacher's chances are smooth already, and a pruned model has its head.
RECOVERY_CHOICES = {"train.loss.label_smoothing": 0.0, "train.fit_head_first": False}
_MOST_HELD_OUT, _MOST_HELD_OUT_CHARACTERS, _FEWEST_HELD_OUT_DOCUMENTS = 400, 500_000, 10
_FEWEST_ROWS_TO_SPLIT = 10


@dataclass(frozen=True)
class _Recipe:
    batch_size: int
    epochs: int
    fewest_steps: int
    """Small data gets more epochs, until it has this many steps."""
    most_epochs: int
    best_metric: str
    epochs_to_recover: int
    """For `retrain`."""
    steps_an_epoch: int = 8
    """Small data gets smaller batches, until an epoch has this many steps."""


# A classifier's accuracy on a few hundred rows moves mostly by chance, and its loss much less.
# A tagger first learns that most words are no entity. What gets it beyond that is steps, not rows read.
_RECIPES = {
    "text-classification": _Recipe(32, 1, 100, 10, "loss", 4),
    "multi-label-classification": _Recipe(32, 2, 150, 10, "loss", 4),
    "text-regression": _Recipe(32, 2, 150, 10, "rmse", 4),
    "text-to-text": _Recipe(16, 1, 100, 10, "loss", 0),
    "speech-recognition": _Recipe(8, 2, 150, 10, "wer", 0),
    "token-classification": _Recipe(32, 3, 500, 30, "f1", 4, steps_an_epoch=64),
    "question-answering": _Recipe(16, 2, 100, 5, "f1", 2),
    "chat": _Recipe(8, 1, 60, 5, "loss", 2),
    "preference": _Recipe(8, 1, 30, 3, "loss", 1),
    "language-modeling": _Recipe(8, 1, 60, 3, "loss", 2),
    "masked-language-modeling": _Recipe(16, 3, 100, 10, "loss", 3),
    "image-classification": _Recipe(16, 2, 80, 10, "loss", 8),
    "object-detection": _Recipe(4, 10, 600, 100, "map", 4),
    "semantic-segmentation": _Recipe(4, 8, 400, 100, "mean_iou", 4),
}


def holdout_share(rows: int) -> float:
    """Enough rows for a score that means something, and no more, since each one is lost to training."""
    if rows < _FEWEST_ROWS_TO_SPLIT:
        return 0.0
    return float(f"{min(0.15, _MOST_HELD_OUT / rows):.2g}")


def corpus_holdout_share(rows: int, characters: int) -> float:
    """Every token is scored, so a little text is enough, if it comes from several places."""
    if rows < _FEWEST_ROWS_TO_SPLIT:
        return 0.0
    enough = max(_MOST_HELD_OUT_CHARACTERS / characters, _FEWEST_HELD_OUT_DOCUMENTS / rows)
    return float(f"{min(0.1, enough):.2g}")


def max_length(task: str, usual_longest: int, device: str) -> int:
    """Long rows get a longer limit, up to a point. Windows already cover a long context or sentence."""
    length = USUAL_LENGTH[kind_of(task)]
    is_enough = task in ("question-answering", "token-classification")
    is_enough |= task in CORPUS_TASKS and device == "cpu"
    most = length * (1 if is_enough else 2 if device == "cpu" else 4)
    while length < min(usual_longest, most):
        length *= 2
    return length


def learning_rate(method: str, model: Architecture, has_head: bool, recovers: bool = False) -> float:
    """Wider models need lower rates. One that does the task needs a gentler one, unless it is pruned."""
    hidden_size, causal = model.hidden, model.causal
    if model.family in T5_FAMILIES:  # Its weights are far larger than is usual.
        return 2e-3 if method == "lora" else 5e-4 if hidden_size <= 512 else 3e-4
    if is_seq2seq(model.family) and method != "lora":
        return float(f"{5e-5 * (384 if model.family == 'whisper' else 768) / hidden_size:.2g}")
    if method == "lora":
        return 5e-4 if hidden_size <= 1024 else 2e-4
    rate = 5e-5 * 768 / hidden_size if causal else min(5e-5 * (768 / hidden_size) ** 1.5, 1e-3)
    share = 2 if recovers else 0.5 if has_head and not causal else 1
    return float(f"{share * rate:.2g}")


def batch_size(task: str, examples: int) -> int:
    """Below 4 examples a step is mostly overhead, so only the very smallest data gets fewer."""
    recipe = _RECIPES[kind_of(task)]
    wanted = max(examples / recipe.steps_an_epoch, min(examples / 8, 4), 2)
    return min(recipe.batch_size, 1 << int(math.log2(wanted)))


def epochs(task: str, steps_per_epoch: int, recovers: bool = False) -> int:
    recipe = _RECIPES[kind_of(task)]
    usual = recipe.epochs_to_recover if recovers else recipe.epochs
    return min(max(usual, math.ceil(recipe.fewest_steps / steps_per_epoch)), recipe.most_epochs)


def eval_every(steps: int, steps_per_epoch: int) -> int:
    """Once an epoch, but between four and ten times a run."""
    return max(min(steps_per_epoch, math.ceil(steps / 4)), math.ceil(steps / 10))


def fits_head_first(task: str) -> bool:
    return task in CLASSIFIERS or TASKS[task].reads_whole


def task_choices(task: str) -> dict[str, object]:
    facts = TASKS[task]
    return {
        "train.best_metric": facts.metrics[0] if facts.custom else _RECIPES[task].best_metric,
        "train.fit_head_first": fits_head_first(task),
        "train.loss.label_smoothing": 0.1 if task in CLASSIFIERS else 0.0,
        "train.loss.class_weights": "none",
        "train.freeze_layers": 0,
        # Dropout shifts the size of a model's outputs, which is just what a regression is to get right.
        **({"train.dropout": 0.0} if facts.kind in (PREFERENCE, TEXT_REGRESSION) else {}),
    }


def lora_choices(rank: int | None) -> dict[str, object]:
    rank = rank or LORA_RANK
    return {"lora.rank": rank, "lora.alpha": 2 * rank, "lora.targets": "all-linear"}
