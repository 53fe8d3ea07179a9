"""Checks a stranger's model before a library reads it: some settings load code, or other files."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tunery.specs.errors import InputError
from tunery.storage import model_files

_SCREENED = (
    *model_files.CONFIGS,
    *("generation_config.json", "tokenizer_config.json", "special_tokens_map.json"),
    "model.safetensors.index.json",
    model_files.PREPROCESSOR,
)
_LARGEST_BYTES = 32 << 20
_LOADS_SOMETHING = re.compile(
    r"quantization_config|megatron_config|transformers_weights|init_inputs|custom_generate|kernel_config"
    r"|(?!special_tokens_map_file|tokenizer_file).*_files?"
)
_FILE_OR_CONTENT = ("vocab", "merges")
_BUILT_IN_KERNELS = (None, "eager", "sdpa")


def screen(model: str, find: Callable[[str], Path | None]) -> None:
    """`find` gives the model's file of a name, if it has one."""
    for name in _SCREENED:
        if path := find(name):
            for key in _unsafe_keys(_settings(model, path)):
                raise InputError(
                    f"{model}: {name} sets {key[:100]!r}, which could load code or other files, so a server "
                    "does not accept it. Remove that setting."
                )


def screen_folder(model: str, folder: Path) -> None:
    """Also that it is whole, as far as can be told without torch."""
    names = [file.name for file in folder.iterdir()] if folder.is_dir() else []
    for name in require_safe_weights(model, names):
        _require_safetensors(model, folder / name)
    screen(model, lambda name: folder / name if name in names else None)
    if (base := model_files.base_of_adapter(folder)) == model_files.BUNDLED_BASE:
        screen_folder(f"The base of {model}", folder / base)
    elif base is not None and not model_files.HUB_NAME.fullmatch(base):
        raise InputError(
            f"{model} is an adapter for {base[:200]!r}, which is no name on the hub. "
            "Upload it with `tunery models upload`, which sends its base too."
        )


def require_safe_weights(model: str, names: list[str]) -> list[str]:
    if model_files.matching(names, *model_files.EXPORTS) and not model_files.matching(
        names, *model_files.SAFE_WEIGHTS
    ):
        raise InputError(
            f"{model} is an export, and a server takes only safetensors. Send the model that it was made "
            "from, or name the job that exported it."
        )
    if not model_files.matching(names, *model_files.CONFIGS):
        raise InputError(
            f"{model} holds no model: it has no config.json. Give the files of a model's folder."
        )
    if not (
        weights := model_files.matching(
            model_files.matching(names, *model_files.SAFE_WEIGHTS), "*.safetensors"
        )
    ):
        raise InputError(
            f"{model} has no safetensors weights, and a server loads no other kind. "
            "Convert a pytorch_model.bin with `tunery models import`."
        )
    return weights


def _settings(model: str, path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size <= _LARGEST_BYTES and isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    except (ValueError, RecursionError):
        pass
    raise InputError(
        f"{model}: {path.name} is damaged, or larger than {_LARGEST_BYTES >> 20} MB. Restore it."
    )


def _unsafe_keys(settings: dict[str, Any]) -> Iterator[str]:
    waiting: list[Iterable[tuple[str, Any]]] = [settings.items()]
    while waiting:
        for key, value in waiting.pop():
            if key == "weight_map":
                shards = value.values() if isinstance(value, dict) else [None]
                is_unsafe = not all(re.fullmatch(r"[\w.-]+\.safetensors", str(shard)) for shard in shards)
            elif re.search(r"(attn|experts)_implementation(_internal)?$", key):
                is_unsafe = value not in _BUILT_IN_KERNELS
            elif key == "backbone":  # transformers would read the config of a folder or a model so named.
                is_unsafe = not re.fullmatch(r"\w*", str(value or ""))
            elif key in _FILE_OR_CONTENT:
                is_unsafe = isinstance(value, str)
            else:
                is_unsafe = bool(value and _LOADS_SOMETHING.fullmatch(key))
                if isinstance(value, dict) and key not in ("label2id", "id2label"):
                    waiting.append(value.items())
            if is_unsafe:
                yield key


def _require_safetensors(model: str, path: Path) -> None:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(length, _LARGEST_BYTES)))
            end = max(entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            end = None
    if not isinstance(end, int) or 8 + length + end != path.stat().st_size:
        raise InputError(f"{model}: {path.name} is cut short, or is no safetensors file. Copy it again.")
