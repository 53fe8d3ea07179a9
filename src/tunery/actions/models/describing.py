"""`presets list` and `presets show`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tunery.presets import hub
from tunery.presets.any_model import architecture_of
from tunery.presets.catalogue import Preset, preset_for, presets
from tunery.presets.facts import facts_of
from tunery.presets.models import locate
from tunery.specs.errors import InputError
from tunery.specs.registry import find_task
from tunery.specs.results import ModelFacts


def list_presets(task: str | None, warn: Callable[[str], None]) -> list[ModelFacts]:
    wanted, found = task and find_task(task).name, []
    for preset in presets().values():
        try:
            found.append(_facts(preset, warn))
        except InputError as error:
            warn(f"The preset {preset.name} is left out. {error}")
    return [facts for facts in found if not wanted or wanted in facts.tasks]


def describe(model: str, warn: Callable[[str], None]) -> ModelFacts:
    """Any model gets the facts that a preset has, from its config alone."""
    if model in presets() and not Path(model, "config.json").is_file():
        return _facts(presets()[model], warn)
    located = locate(model)
    return _facts(preset_for(located) or Preset.model_construct(name=model, repository=located), warn)


def _facts(preset: Preset, warn: Callable[[str], None]) -> ModelFacts:
    config = preset.config or _config_of(preset.name if preset.name in presets() else preset.repository, warn)
    return facts_of(preset, architecture_of(config, preset.name))


def _config_of(model: str, warn: Callable[[str], None]) -> dict[str, Any]:
    """For an adapter, that of its base."""
    name, revision = locate(model), hub.revision_of(model, warn, "config")
    config = hub.read_json(name, "config.json", revision)
    if config is None:
        base = locate(
            str((hub.read_json(name, "adapter_config.json", revision) or {}).get("base_model_name_or_path"))
        )
        config = hub.read_json(base, "config.json", hub.revision_of(base, warn, "config"))
    return config or {}
