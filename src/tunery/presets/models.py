"""Short names for well-known models, and the default model of each task."""

import re
from pathlib import Path

from tunery.specs.errors import InputError

PRESETS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "minilm-l12": "sentence-transformers/all-MiniLM-L12-v2",
    "minilm-multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "distilbert-squad": "distilbert/distilbert-base-cased-distilled-squad",
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}

# For each task: the least GPU memory in GB that a model needs, from the largest model down.
_DEFAULTS = {
    "text-classification": ((6, "roberta"), (0, "minilm-l12")),
    "token-classification": ((6, "roberta"), (0, "minilm")),
    "question-answering": ((0, "distilbert-squad"),),
    "chat": ((14, "smollm2-1.7b"), (4, "smollm2-360m"), (0, "smollm2-135m")),
}
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def default_model(task: str, gpu_bytes: int) -> str:
    return next(PRESETS[name] for least, name in _DEFAULTS[task] if gpu_bytes >= least * 1e9)


def locate(model: str) -> str:
    """The absolute path of a model folder, or a name to look up on the hub."""
    try:
        path = Path(model).expanduser()
        is_folder, is_file = path.is_dir(), path.is_file()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot open the model '{model[:200]}': {error}. Check the path.") from None
    holds_model = is_folder and any(
        (path / name).is_file() for name in ("config.json", "adapter_config.json")
    )
    if holds_model:
        return str(path.resolve())
    if model in PRESETS:
        return PRESETS[model]
    if is_folder and (path / "checkpoints").is_dir():
        raise InputError(
            f"The run in {model} has not finished. Repeat its train command to resume it, "
            f"or name one of the folders in {path / 'checkpoints'}."
        )
    if is_folder:
        raise InputError(f"{model} holds no model: it has no config.json. Name the folder that has one.")
    if is_file:
        raise InputError(f"{model} is a file. A model is a folder, a name on the hub or a preset.")
    if not _HUB_NAME.fullmatch(model):
        raise InputError(f"There is no model folder {model}. Check the path, or give a name on the hub.")
    return model
