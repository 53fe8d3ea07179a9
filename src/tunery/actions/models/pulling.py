"""`models pull`: fetches all that training and prediction need of a model, and nothing else."""

import shutil
from pathlib import Path

from tunery.presets import hub
from tunery.presets.models import locate
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.results import StoredModel
from tunery.storage.files import new_folder
from tunery.storage.model_files import (
    NOTICES,
    PICKLED_WEIGHTS,
    SAFE_WEIGHTS,
    SETTINGS,
    VOCABULARIES,
    matching,
)
from tunery.storage.outputs import require_new_model_folder


def pull(model: str, context: Context) -> StoredModel:
    name = locate(model)
    if Path(name).is_dir():
        raise InputError(f"{model} is a folder on this machine already. Name a preset or a model on the hub.")
    if context.out is not None:
        require_new_model_folder(context.out, context.overwrite)
    from tunery.engine.source import open_source

    revision = hub.revision_of(model, context.warn, "weights")
    # This refuses a model that could not be used, and notes in the cache which optional files it lacks.
    source = open_source(model, context.warn)
    if source.adapter:
        context.warn(f"{name} is an adapter. Pull its base model too: {source.base}.")
    files = _fetched(name, revision, context)
    path = snapshot = files[0].parent
    if context.out is not None:
        with new_folder((path := context.out).resolve()) as folder:
            for file in files:
                shutil.copyfile(file, folder / file.name)
    size = sum(file.stat().st_size for file in files)
    return StoredModel(
        model=name, path=str(path), revision=snapshot.name, bytes=size, warnings=context.warnings
    )


def _fetched(model: str, revision: str | None, context: Context) -> list[Path]:
    from huggingface_hub import hf_hub_download, list_repo_files

    try:
        with hub.explained(model):
            names = list_repo_files(model, revision=revision)
    except InputError:
        if not (folder := hub.cached_folder(model, revision, "weights")):
            raise
        return [folder / name for name in _needed([file.name for file in folder.iterdir()], model)]
    files = []
    for name in _needed(names, model):
        context.stage(f"Fetching {name}")
        with hub.explained(model):
            files.append(Path(hf_hub_download(model, name, revision=revision)))
    return files


def _needed(names: list[str], model: str) -> list[str]:
    """A repository often holds the same weights several times, in other formats."""
    weights = matching(names, *SAFE_WEIGHTS) or matching(names, *PICKLED_WEIGHTS)
    if not weights:
        raise InputError(f"{model} has no weights for PyTorch. Choose another model.")
    return matching(names, *SETTINGS, *VOCABULARIES, *NOTICES) + weights
