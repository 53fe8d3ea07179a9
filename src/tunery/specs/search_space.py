"""What a search may vary: a range or some choices for each of train's settings."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from tunery.specs import parsing
from tunery.specs.base import Section
from tunery.specs.errors import InputError
from tunery.specs.train import TrainSpec

MOST_CHOICES = 100
_RANGE_KEYS = {"min": "min", "low": "min", "max": "max", "high": "max", "log": "log"}
_WIDE = 4
"""A range whose ends differ by this factor is searched on a log scale, unless it says otherwise."""
_SEARCHABLE = ("method", "train.", "lora.", "chat.", "qa.")
# They decide how a run is carried out or judged. Varied, they would only make the trials incomparable.
_NOT_SEARCHABLE = (
    *("best_metric", "lower_is_better", "checkpoint_every", "keep_checkpoints", "fast_path"),
    *("micro_batch_tokens", "activation_checkpointing", "processes"),
)
_End = Annotated[int, Field(ge=0, le=10**9)] | Annotated[float, Field(ge=0, le=1e9)]


class Range(Section):
    """Both ends are included."""

    min: _End = Field(description="The lowest value.")
    max: _End = Field(description="The highest value.")
    log: bool | None = Field(None, description="Unset: if max is at least four times min.")


Dimension = Range | list[Any]
Space = dict[str, Dimension]


def parsed(written: Mapping[str, Any]) -> dict[str, Dimension | None]:
    """By dotted key, in the setting's own type. None leaves a setting out of the search."""
    try:
        return {key: _dimension(key, value) for key, value in _flattened(written, "")}
    except InputError as error:
        raise ValueError(str(error)) from None


def span(low: float, high: float) -> Range:
    return Range(min=low, max=high, log=low > 0 and high >= _WIDE * low)


def values_of(dimension: Dimension) -> list[Any]:
    """All the choices, or both ends."""
    return list(dict.fromkeys((dimension.min, dimension.max))) if isinstance(dimension, Range) else dimension


def _flattened(written: Mapping[str, Any], above: str) -> Iterator[tuple[str, Any]]:
    for name, value in written.items():
        if isinstance(value, Mapping) and value and _is_group(key := f"{above}{name}"):
            yield from _flattened(value, f"{key}.")
        else:
            yield f"{above}{name}", value


def _is_group(key: str) -> bool:
    return any(known.startswith(f"{key}.") for known in parsing.flatten(TrainSpec()))


def _dimension(key: str, value: Any) -> Dimension | None:
    _require_searchable(key)
    if value is None:
        return None
    if isinstance(value, Range):
        value = value.model_dump()
    if isinstance(value, str) and value.count("..") == 1 and key != "chat.template":
        value = dict(zip(("min", "max"), value.split(".."), strict=True))
    if isinstance(value, Mapping) and value.keys() == {"choices"}:
        value = value["choices"]
    if isinstance(value, Mapping):
        return _range(key, value)
    choices = [_typed(key, one) for one in (value if isinstance(value, list | tuple) else [value])]
    if None in choices:
        raise InputError(f"{key} has null among its choices. Leave it out: the first trial is the planner's.")
    if not 0 < len(choices) <= MOST_CHOICES:
        raise InputError(f"{key} has {len(choices)} choices. Give between 1 and {MOST_CHOICES}.")
    return [one for place, one in enumerate(choices) if one not in choices[:place]]


def _require_searchable(key: str) -> None:
    if key == "model":
        raise InputError("list the models in automl.models.")
    if key not in parsing.flatten(TrainSpec()):
        parsing.build(TrainSpec, {key: None})
        raise InputError(f"'{key}' is not one setting. Name one, such as train.learning_rate.")
    if not key.startswith(_SEARCHABLE) or key.removeprefix("train.") in _NOT_SEARCHABLE:
        raise InputError(f"{key} must be the same in all trials. Give it one value, with --set.")


def _range(key: str, written: Mapping[str, Any]) -> Dimension:
    ends = {_RANGE_KEYS.get(name, name): value for name, value in written.items()}
    if ends.keys() - {"log"} != {"min", "max"} or ends.get("log") not in (None, True, False):
        raise InputError(f"{key} needs a list of choices, or a range such as {{min: 1, max: 8, log: true}}.")
    low, high, log = _typed(key, ends["min"]), _typed(key, ends["max"]), ends.get("log")
    if not all(type(end) in (int, float) for end in (low, high)):
        raise InputError(f"{key} is no number, so it has no range. Give a list of choices.")
    if low > high:
        raise InputError(f"the range of {key}, from {low:g} to {high:g}, is empty. Put the lower end first.")
    if log and low <= 0:
        raise InputError(f"the range of {key} begins at 0, so it has no log scale. Raise min, or drop log.")
    if low == high:
        return [low]
    return span(low, high) if log is None else Range(min=low, max=high, log=log)


def _typed(key: str, value: Any) -> Any:
    return parsing.flatten(parsing.build(TrainSpec, {key: value}))[key]
