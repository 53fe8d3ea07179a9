"""How an action shows the spec that it used."""

from typing import Any

from tunery.specs.common import DataSpec
from tunery.specs.parsing import build, given, spec_class
from tunery.specs.registry import action_name, foreign_sections


def shown(spec: DataSpec) -> dict[str, Any]:
    """Without the sections of other tasks."""
    return spec.model_dump(mode="json", exclude=foreign_sections(spec.task) if spec.task else None)


def described(action: str, task: str | None) -> dict[str, Any]:
    kind = spec_class(action_name(action))
    return {"defaults": shown(build(kind, {"task": task})), "schema": kind.model_json_schema()}


def without_effect(spec: DataSpec, task: str) -> list[str]:
    idle = [key for key in given(spec) if key.partition(".")[0] in foreign_sections(task)]
    return [f"{key} has no effect on {task}." for key in idle]
