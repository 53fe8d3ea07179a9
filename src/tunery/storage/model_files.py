"""The names of the files that make up a model, as transformers and PEFT write them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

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
CONFIGS = ("config.json", "adapter_config.json")
SETTINGS = (
    *CONFIGS,
    *("generation_config.json", "chat_template.jinja"),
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


def matching(names: Iterable[str], *patterns: str) -> list[str]:
    return [name for name in names if "/" not in name and any(fnmatchcase(name, one) for one in patterns)]
