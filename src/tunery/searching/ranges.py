"""The space that is searched unless the user says otherwise. It lies around the planner's own choice."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunery.specs.automl import AutomlSpec
from tunery.specs.registry import CLASSIFIERS, TASKS
from tunery.specs.search_space import Range, Space, span


def usual_ranges(default: Mapping[str, Any], layers: int, examples: int, is_adapter: bool) -> Space:
    """`default` has the settings of a plan. An adapter that is trained further keeps its rank."""
    rate, batch, epochs = (default[f"train.{name}"] for name in ("learning_rate", "batch_size", "epochs"))
    ranges: Space = {
        "train.learning_rate": span(_brief(rate / 2), _brief(rate * 5)),
        "train.batch_size": span(max(batch // 2, 1), max(min(2 * batch, examples), batch)),
    }
    if epochs:
        ranges["train.epochs"] = span(_brief(epochs / 2), _brief(epochs * 2))
    if default["method"] != "full":
        ranges |= {} if is_adapter else {"lora.rank": [4, 8, 16, 32, 64]}
    elif TASKS[default["task"]].sees:  # Each layer fewer that is frozen costs much time.
        frozen = default["train.freeze_layers"]
        ranges |= (
            {"train.freeze_layers": Range(min=frozen * 2 // 3, max=layers, log=False)}
            if 0 < frozen < layers
            else {}
        )
    elif layers > 1:
        ranges["train.freeze_layers"] = Range(min=0, max=max(layers * 3 // 4, 1), log=False)
    if default["task"] in CLASSIFIERS:
        ranges["train.loss.label_smoothing"] = Range(min=0.0, max=0.3, log=False)
    return ranges


def joined(spaces: Sequence[Space]) -> Space:
    """For several models or methods: the settings that all have, over the ranges of any."""
    common = {key: [space[key] for space in spaces] for key in spaces[0] if all(key in one for one in spaces)}
    joint: Space = {}
    for key, dimensions in common.items():
        ranges = [one for one in dimensions if isinstance(one, Range)]
        # No model may be asked to freeze more layers than it has.
        highest = min if key == "train.freeze_layers" else max
        joint[key] = (
            span(min(one.min for one in ranges), highest(one.max for one in ranges))
            if ranges
            else dimensions[0]
        )
    return joint


def space_of(spec: AutomlSpec, usual: Space, models: Sequence[str]) -> Space:
    fixed, own = spec.common_settings(), spec.automl.space
    if own.get("train.max_steps") and not own.get("train.epochs"):
        fixed["train.epochs"] = None
    space = {key: one for key, one in (usual | own).items() if one and key not in fixed}
    return ({"model": list(models)} if len(models) > 1 else {}) | space


def _brief(value: float) -> float:
    return float(f"{value:.2g}")
