"""Internal. Reads a KAITO Workspace and its ConfigMap as the settings of `train`.

What KAITO does with each key was read from its source, at commit 056b828.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tunery.kaito import adapter, dataset, model, resources, trainer
from tunery.kaito.documents import open_workspace
from tunery.kaito.draft import Draft
from tunery.specs import parsing
from tunery.specs.train import TrainSpec
from tunery.storage.spec_files import Manifests


@dataclass(frozen=True)
class Translation:
    settings: dict[str, Any]
    address: str | None
    """Of the data, if the caller has none."""
    warnings: list[str]


def translate(
    manifests: Manifests, arguments: Mapping[str, Any], *, has_data: bool, on_server: bool
) -> Translation:
    """`arguments` are settings that win over all others, such as the model."""
    draft = Draft(parsing.build(TrainSpec, manifests.overrides, arguments))
    workspace = open_workspace(manifests, draft)
    config = workspace.config

    name = model.choose(workspace.tuning.part("preset"), config.part("ModelConfig"), draft, on_server)
    model.chat_template(config.part("ModelConfig"), manifests.path.parent, draft)
    adapter.method(workspace.method, workspace.tuning, config.part("QuantizationConfig"), draft)
    adapter.lora(config.part("LoraConfig"), name, draft)
    devices = resources.place(workspace.resource, draft, on_server)
    trainer.translate(config, devices, draft)
    dataset.translate(config, draft)
    address = dataset.address(workspace.tuning.part("input"), config.part("DatasetConfig"), draft, has_data)
    resources.name_the_output(workspace.tuning.part("output"), draft)

    settings, warnings = draft.finish(workspace.root, config)
    return Translation(settings, address, warnings)
