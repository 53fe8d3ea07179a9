"""`models pull`: fetches all that training and prediction need of a model, and nothing else."""

import shutil
from pathlib import Path

from tunery.presets import hub
from tunery.presets.models import locate
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.results import StoredModel
from tunery.storage.files import new_folder
from tunery.storage.outputs import require_new_model_folder

_BESIDE_THE_WEIGHTS = (".json", ".txt", ".model", ".jinja", ".tiktoken")


def pull(model: str, context: Context) -> StoredModel:
    name = locate(model)
    if Path(name).is_dir():
        raise InputError(f"{model} is a folder on this machine already. Name a preset or a model on the hub.")
    if context.out is not None:
        require_new_model_folder(context.out, context.overwrite)
    from huggingface_hub import hf_hub_download, list_repo_files

    revision = hub.revision_of(name, context.warn)
    files = []
    with hub.explained(name):
        for file in _needed(list_repo_files(name, revision=revision), name):
            context.stage(f"Fetching {file}")
            files.append(Path(hf_hub_download(name, file, revision=revision)))
    if adapter := hub.read_json(name, "adapter_config.json", revision):
        context.warn(
            f"{name} is an adapter. Pull its base model too: {adapter.get('base_model_name_or_path')}."
        )
    else:
        from tunery.engine.source import open_source

        # This proves that the model opens, and notes in the cache which optional files it lacks.
        open_source(name, context.warn)
    path = snapshot = files[0].parent
    if context.out is not None:
        with new_folder(path := context.out) as folder:
            for source in files:
                shutil.copyfile(source, folder / source.name)
    size = sum(file.stat().st_size for file in files)
    return StoredModel(
        model=name, path=str(path), revision=snapshot.name, bytes=size, warnings=context.warnings
    )


def _needed(names: list[str], model: str) -> list[str]:
    """A repository often holds the same weights several times, for other frameworks."""
    top = [name for name in names if "/" not in name]
    ours = [name for name in top if name.startswith(("model", "adapter_model", "pytorch_model"))]
    weights = [name for name in ours if name.endswith(".safetensors")] or [
        name for name in ours if name.endswith(".bin")
    ]
    if not weights:
        raise InputError(f"{model} has no weights for PyTorch. Choose another model.")
    return [
        name for name in top if name.endswith(_BESIDE_THE_WEIGHTS) or name.upper().startswith("LICENSE")
    ] + weights
