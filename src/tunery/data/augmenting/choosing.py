"""Which transforms suit which task."""

from tunery.specs.augmenting import TRANSFORMS, AugmentOptions, Transform
from tunery.specs.common import DataSpec
from tunery.specs.errors import InputError
from tunery.specs.registry import IMAGE_TASKS, TASKS, TOKEN_CLASSIFICATION

NEED_A_MODEL: tuple[Transform, ...] = ("paraphrase", "word-swap")
_OF_TEXT: tuple[Transform, ...] = (*NEED_A_MODEL, "entity-swap", "typos")


def usual_transforms(task: str) -> list[Transform]:
    if task in IMAGE_TASKS:
        return ["flip", "scale", "colour"]
    return ["entity-swap"] if task == TOKEN_CLASSIFICATION else ["typos"]


def require_suitable(task: str, options: AugmentOptions, *, in_training: bool = False) -> None:
    for name in options.transforms or ():
        if why := _objection(task, name, in_training):
            suitable = [other for other in TRANSFORMS if not _objection(task, other, in_training)]
            raise InputError(f"{name} {why}. In augment.transforms, choose from: {', '.join(suitable)}.")


def checked_for_training(task: str, spec: DataSpec) -> list[str]:
    """Returns warnings. Not every action that learns has these settings."""
    options = getattr(spec, "augment", AugmentOptions())
    if options.transforms and TASKS[task].seq2seq:
        advice = "" if "augment" in TASKS[task].lacks else " Write copies first with `tunery data augment`."
        raise InputError(
            f"augment.transforms does not apply while training for {task}. Leave it unset.{advice}"
        )
    require_suitable(task, options, in_training=True)
    if options.transforms and task not in IMAGE_TASKS and getattr(spec, "teacher", None):
        raise InputError(
            "A teacher answers once for each text, so the texts cannot vary during training. "
            "Write the copies first with `tunery data augment`, or set distil.weight=0."
        )
    return idle_strengths(options)


def idle_strengths(options: AugmentOptions) -> list[str]:
    """Warnings for those that were set, though their transform is not used."""
    usual, used = AugmentOptions(), set(options.transforms or ())
    return [
        f"augment.{name} has no effect, as augment.transforms does not have {' or '.join(users)}."
        for name, value in options
        if name != "transforms"
        and value != getattr(usual, name)
        and used.isdisjoint(users := ("typos", "word-swap") if name == "words" else (name,))
    ]


def _objection(task: str, name: Transform, in_training: bool) -> str | None:
    if (name in _OF_TEXT) == (task in IMAGE_TASKS):
        return f"is for {'text' if name in _OF_TEXT else 'images'}, and this is data for {task}"
    if name == "entity-swap" and task != TOKEN_CLASSIFICATION:
        return f"needs tagged words, and this is data for {task}"
    if name == "paraphrase" and task == TOKEN_CLASSIFICATION:
        return "would take the words away from their tags"
    if name in NEED_A_MODEL and in_training:
        return "needs a model of its own, so it runs only in `tunery data augment`, and not during training"
    return None
