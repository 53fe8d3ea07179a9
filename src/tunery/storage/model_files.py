"""The names of the files that make up a model, as transformers and PEFT write them."""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from tunery.specs.errors import InputError
from tunery.specs.service.base import is_plain_path
from tunery.storage.files import write_text

SAFE_WEIGHTS = (
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    "adapter_model.safetensors",
)
PICKLED_WEIGHTS = (
    "pytorch_model.bin",
    "pytorch_model-*-of-*.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.bin",
)
EXPORTED_WEIGHTS = ("model.onnx*", "model.gguf", "model.plan")
EXPORTS = ("model.onnx", "model.onnx.data", "model.gguf", "Modelfile", "optimize.png")
SEARCH_REPORTS = (
    "automl-spec.yaml",
    "automl-leaderboard.csv",
    "automl-progress.png",
    "automl-importance.png",
)
PICTURES = ("confusion.png", "mistakes.png", "predictions.png")
REPORT_PAGE, REPORT_DATA = REPORTS = ("report.html", "report.json")
PREPROCESSOR = "preprocessor_config.json"
CONFIGS = ("config.json", "adapter_config.json")
SETTINGS = (
    *CONFIGS,
    *("generation_config.json", "chat_template.jinja", PREPROCESSOR),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
VOCABULARIES = (
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
)
NOTICES = ("LICENSE*", "NOTICE*")
RECORDS = ("tunery.json", "trained_rows.npy", "README.md", "events.jsonl")

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
BUNDLED_BASE = "./base"
"""An adapter that names this as its base has that model inside its own folder."""
_ADAPTER_CONFIG, _BASE_KEY = "adapter_config.json", "base_model_name_or_path"


def matching(names: Iterable[str], *patterns: str) -> list[str]:
    return [name for name in names if "/" not in name and any(fnmatchcase(name, one) for one in patterns)]


def safe_part(names: Iterable[str]) -> list[str]:
    """The files of a model, and of a bundled base, that are worth copying and cannot hold code."""
    patterns = (*SAFE_WEIGHTS, *SETTINGS, *VOCABULARIES, *NOTICES, *RECORDS)
    return [
        name for name in names if is_plain_path(name) and matching([name.removeprefix("base/")], *patterns)
    ]


def decides_answers(name: str) -> bool:
    """Whether a model may answer otherwise once its file of this name has changed."""
    weights = (*SAFE_WEIGHTS, *PICKLED_WEIGHTS, *EXPORTED_WEIGHTS)
    return bool(matching([name], *weights, *SETTINGS, *VOCABULARIES, "tunery.json"))


def model_among(names: list[str]) -> dict[str, str]:
    """For files that may be inside a folder: the name that each safe one has inside the model."""
    tops = [path.parent for path in map(PurePosixPath, names) if path.name in CONFIGS]
    top = min(tops, key=lambda folder: len(folder.parts), default=PurePosixPath())
    prefix = f"{top}/" if top.parts else ""
    inner = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
    return {inner[name]: name for name in safe_part(inner)}


def base_of_adapter(folder: Path) -> str | None:
    if not (path := folder / _ADAPTER_CONFIG).is_file():
        return None
    try:
        return str(json.loads(path.read_bytes())[_BASE_KEY])
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path.name} is damaged, or lacks {_BASE_KEY}. Restore it from a copy.") from None


def write_adapter_config(source: Path, target: Path, base: str) -> None:
    """The config of the adapter in `source`, with another name for its base."""
    config = json.loads((source / _ADAPTER_CONFIG).read_bytes()) | {_BASE_KEY: base}
    write_text(target / _ADAPTER_CONFIG, json.dumps(config, indent=2) + "\n")
