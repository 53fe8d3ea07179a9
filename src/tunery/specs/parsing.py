"""Turns what people write into specs, and says plainly what is wrong with it."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from tunery.specs.common import DataSpec
from tunery.specs.errors import InputError, suggest
from tunery.specs.registry import PARTS, action_name, facts_of

Model = TypeVar("Model", bound=BaseModel)
_OTHER_NAMES = {
    other: ours
    for ours, others in {
        "learning_rate": ("lr",),
        "rank": ("r",),
        "epochs": ("num_train_epochs",),
        "family": ("model_type",),
        "layers": ("n_layer", "num_layers", "num_hidden_layers"),
        "heads": ("n_head", "num_heads", "num_attention_heads"),
        "key_heads": ("kv_heads", "num_key_value_heads"),
        "width": ("n_embd", "hidden_size", "d_model"),
        "feed_forward": ("n_inner", "intermediate_size", "ffn_hidden_size"),
        "context": ("n_positions", "block_size", "max_position_embeddings"),
        "vocabulary": ("vocab_size",),
    }.items()
    for other in others
}


def spec_class(action: str) -> type[DataSpec]:
    facts = facts_of(action if action in PARTS else action_name(action))
    found: type[DataSpec] = pkgutil.resolve_name(f"tunery.specs.{facts.spec}")
    return found


def build(kind: type[Model], *layers: Mapping[str, Any]) -> Model:
    """Makes a spec from nested or dotted settings. A later layer wins over an earlier one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            _put(merged, kind, str(key), value, root=kind)
    try:
        return kind.model_validate(merged)
    except ValidationError as error:
        raise InputError(_explain(kind, error)) from None


def changed(spec: Model, settings: Mapping[str, Any]) -> Model:
    """What was unset stays unset, so that a preset or an earlier run can still supply it."""
    return build(type(spec), spec.model_dump(exclude_unset=True), settings)


def filled(spec: Model, choices: Mapping[str, Any]) -> Model:
    """Gives the dotted keys their chosen values, except where the spec already has one."""
    present = flatten(spec)
    partly_given = {
        key: value | present[key]
        for key, value in choices.items()
        if isinstance(value, dict) and isinstance(present[key], dict)
    }
    return changed(
        spec, {key: value for key, value in choices.items() if present[key] is None} | partly_given
    )


def from_stored(kind: type[Model], stored: Mapping[str, Any]) -> Model:
    """Reads a spec that another version may have written, so unknown keys are skipped."""
    return build(kind, _known_part(kind, stored))


def flatten(spec: BaseModel) -> dict[str, Any]:
    """Every setting, by its dotted key."""
    flat: dict[str, Any] = {}
    for name, value in spec:
        if isinstance(value, BaseModel):
            flat |= {f"{name}.{key}": inner for key, inner in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def given(spec: BaseModel) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    defaults = flatten(type(spec)())
    return {key: value for key, value in flatten(spec).items() if value != defaults[key]}


def given_and_known(spec: BaseModel, kind: type[BaseModel]) -> dict[str, Any]:
    """Those of its settings that another kind of spec has too."""
    known = flatten(kind())
    return {key: value for key, value in given(spec).items() if key in known}


def section_of(kind: type[BaseModel], name: str) -> type[BaseModel] | None:
    annotation = kind.model_fields[name].annotation
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


def _put(
    into: dict[str, Any], kind: type[BaseModel], key: str, value: Any, root: type[BaseModel], above: str = ""
) -> None:
    name, _, rest = key.partition(".")
    if name not in kind.model_fields:
        raise InputError(_unknown_key(root, above + key, value))
    section = section_of(kind, name)
    annotation = kind.model_fields[name].annotation
    if (
        isinstance(value, bool)
        and section is None
        and not rest
        and bool not in (annotation, *get_args(annotation))
    ):
        raise InputError(
            f"{above}{name} cannot be {str(value).lower()}. {kind.model_fields[name].description}"
        )
    if section is None:
        # What follows the name of a mapping is one of its keys, such as a label, and may hold dots.
        earlier = into.get(name)
        into[name] = {**(earlier if isinstance(earlier, dict) else {}), rest: value} if rest else value
        return
    inner = {rest: value} if rest else {} if value is None else value
    if not isinstance(inner, Mapping):
        example = f"{above}{name}.{next(iter(section.model_fields))}"
        raise InputError(f"'{above}{name}' is a group of settings. Set one of them, such as {example}.")
    for inner_key, inner_value in inner.items():
        _put(into.setdefault(name, {}), section, str(inner_key), inner_value, root, f"{above}{name}.")


def _unknown_key(kind: type[BaseModel], key: str, value: Any) -> str:
    if isinstance(value, Mapping) and value:
        key = f"{key}.{next(iter(value))}"
    known = list(flatten(kind()))
    last = key.rpartition(".")[2]
    last = _OTHER_NAMES.get(last, last)
    misplaced = [other for other in known if other.rpartition(".")[2] == last]
    hint = f"Did you mean '{misplaced[0]}'?" if misplaced else suggest(key, known)
    return f"There is no setting '{key}'. {hint}"


def _explain(kind: type[BaseModel], error: ValidationError) -> str:
    defaults = flatten(kind())
    problems: dict[str, str] = {}
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        key = next((key for key in defaults if f"{place}.".startswith(f"{key}.")), place)
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should", 1)
        if problem["type"] == "string_pattern_mismatch":
            reason = f"it should be {_description(kind, key)}"
        if key == "automl.space" and problem["type"] == "value_error":
            return f"{key}: {reason}"
        # A union fails once for each member; the member that got furthest says most.
        if key not in problems or len(problem["loc"]) > key.count(".") + 2:
            shown = repr(problem["input"])[:80] if isinstance(problem["input"], str | int | float) else "that"
            problems[key] = f"{key} cannot be {shown}: {reason}" + ("" if reason[-1] in ".?" else ".")
    return " ".join(problems.values())


def _description(kind: type[BaseModel], key: str) -> str:
    name, _, rest = key.partition(".")
    section = section_of(kind, name)
    return _description(section, rest) if section else kind.model_fields[name].description or ""


def _known_part(kind: type[BaseModel], stored: Mapping[str, Any]) -> dict[str, Any]:
    def entries() -> Iterator[tuple[str, Any]]:
        for name in stored.keys() & kind.model_fields.keys():
            section, value = section_of(kind, name), stored[name]
            yield name, _known_part(section, value) if section and isinstance(value, Mapping) else value

    return dict(entries())
