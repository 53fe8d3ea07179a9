"""`models import`: old pickled weights as safetensors. Only tensors are unpickled, so no code can run."""

import json
import pickle
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

from tunery.presets.foreign_checkpoints import refuse_foreign_checkpoint
from tunery.specs.context import Context
from tunery.specs.errors import InputError, some
from tunery.specs.results import StoredModel
from tunery.storage.files import new_folder
from tunery.storage.model_files import NOTICES, SETTINGS, VOCABULARIES, matching
from tunery.storage.outputs import require_new_model_folder

# DataParallel and torch.compile put these before every name.
_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")
_WRAPPERS = ("state_dict", "model_state_dict", "model")


def import_model(source: Path, context: Context) -> StoredModel:
    if context.out is None:
        raise InputError("import needs a folder for the model. Name one with --out.")
    refuse_foreign_checkpoint(source, str(source))
    folder, shards = _weight_files(source)
    if folder.resolve().is_relative_to(context.out.resolve()):
        raise InputError(f"{context.out} holds the model that is to be imported. Choose another --out.")
    require_new_model_folder(context.out, context.overwrite)

    context.stage("Converting the weights")
    with new_folder(context.out.resolve()) as new:
        for name in matching((file.name for file in folder.iterdir()), *SETTINGS, *VOCABULARIES, *NOTICES):
            shutil.copyfile(folder / name, new / name)
        _convert(shards, new)
        context.stage("Checking that the model loads")
        context.warn(*_check(new, source))
        size = sum(file.stat().st_size for file in new.iterdir())
    return StoredModel(
        model=str(context.out), path=str(context.out), revision=None, bytes=size, warnings=context.warnings
    )


def _weight_files(source: Path) -> tuple[Path, list[Path]]:
    if not source.exists():
        raise InputError(
            f"There is nothing at {source}. Name a pytorch_model.bin, or the folder that has it."
        )
    folder = source if source.is_dir() else source.parent
    is_whole = source.is_dir() or source.name.startswith("pytorch_model-")
    shards = (
        (sorted(folder.glob("pytorch_model-*.bin")) or sorted(folder.glob("pytorch_model.bin")))
        if is_whole
        else [source]
    )
    if source.suffix == ".safetensors" or (not shards and any(folder.glob("*.safetensors"))):
        raise InputError(f"{source} has safetensors weights already. Give it to --model as it is.")
    if not shards:
        raise InputError(f"{source} holds no pytorch_model.bin. Name the file of weights itself.")
    if not (folder / "config.json").is_file():
        raise InputError(
            f"Weights alone do not say what the model is. Put its config.json and tokenizer in {folder}."
        )
    return folder, shards


def _convert(shards: list[Path], folder: Path) -> None:
    """A shard at a time, so that memory need hold only one."""
    from safetensors.torch import save_file

    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = (
            "model.safetensors" if len(shards) == 1 else f"model-{number:05}-of-{len(shards):05}.safetensors"
        )
        tensors = _tensors(shard)
        save_file(tensors, folder / name, {"format": "pt"})
        places |= dict.fromkeys(tensors, name)
    if len(shards) > 1:
        (folder / "model.safetensors.index.json").write_text(
            json.dumps({"metadata": {}, "weight_map": places})
        )


def _tensors(shard: Path) -> dict[str, Any]:
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(shard, map_location="cpu", weights_only=True)
    except Exception as error:  # noqa: BLE001 - a damaged pickle can raise nearly anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise InputError(
                f"{shard} holds Python objects besides weights, and loading those could run code. If you "
                "trust it, load it yourself, and save only model.state_dict()."
            ) from None
        raise InputError(
            f"{shard} is damaged, or is not as torch.save writes it by default. Copy or save it again. "
            "If it is tiny, it may be a Git LFS pointer: run git lfs pull."
        ) from None
    if isinstance(content, dict):
        content = next((content[key] for key in _WRAPPERS if isinstance(content.get(key), dict)), content)
    if not isinstance(content, dict) or not content or not all(map(torch.is_tensor, content.values())):
        raise InputError(
            f"{shard} holds no weights by name. Save them with torch.save(model.state_dict(), …)."
        )
    # safetensors refuses tensors that share memory, as tied ones do.
    tensors, seen = {}, set()
    for name, tensor in content.items():
        memory = tensor.untyped_storage().data_ptr()
        tensors[_PREFIXES.sub("", str(name))] = (tensor.clone() if memory in seen else tensor).contiguous()
        seen.add(memory)
    return tensors


def _check(folder: Path, source: Path) -> list[str]:
    """transformers fills whatever is missing with random numbers, and only mentions it."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
        network, report = kind.from_pretrained(
            folder, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True
        )
    except Exception as error:  # noqa: BLE001 - as many kinds as there are ways for a config to be wrong
        reason = str(error).strip().partition("\n")[0].replace(str(folder), str(source)).rstrip(".")
        raise InputError(f"The config.json beside {source} cannot be used: {reason}.") from None
    absent = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
    has_head = network.base_model is not network and not network.can_generate()
    body = {name for name in absent if not has_head or name.startswith(f"{network.base_model_prefix}.")}
    if lost := sorted(name for name in body if "pooler." not in name):
        raise InputError(
            f"The weights in {source} do not match its config.json: {some(lost, 2)} are missing or have "
            "another shape. Check that the files belong together, and that no name has an extra prefix."
        )
    notes = []
    if head := sorted(absent - body):
        notes.append(f"The weights have no head ({some(head, 2)}), so the model must be trained before use.")
    if unused := sorted(report["unexpected_keys"]):
        notes.append(f"The model that config.json describes does not use {some(unused, 3)}.")
    if not matching((file.name for file in folder.iterdir()), "tokenizer.json", *VOCABULARIES):
        notes.append("The model has no tokenizer. Copy that of its base model into the folder.")
    return notes
