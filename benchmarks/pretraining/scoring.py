"""Scores saved models in plain transformers, on the very same tokens."""

from pathlib import Path
from typing import Any

import torch
import transformers


def run(job: dict[str, Any], _: Path) -> dict[str, Any]:
    text, context = Path(job["valid"]).read_text(encoding="utf-8"), job["context"]
    ids, *others = (transformers.AutoTokenizer.from_pretrained(one).encode(text) for one in job["models"])
    if any(other != ids for other in others):
        raise RuntimeError(
            "The models split the validation text differently, so their losses do not compare."
        )
    blocks = torch.tensor(ids).unfold(0, context, context)
    losses = []
    for folder in job["models"]:
        network = transformers.AutoModelForCausalLM.from_pretrained(folder)
        with torch.no_grad():
            total = sum(network(part, labels=part).loss.item() * len(part) for part in blocks.split(16))
        losses.append(total / len(blocks))
    return {"losses": losses, "tokens": blocks.numel()}
