"""Labels texts with a saved folder, as someone who has only transformers would."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH_SIZE = 32


@torch.inference_mode()
def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    model = AutoModelForSequenceClassification.from_pretrained(job["model"]).eval()
    labels = []
    for start in range(0, len(job["texts"]), BATCH_SIZE):
        texts = job["texts"][start : start + BATCH_SIZE]
        logits = model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt")).logits
        labels += [model.config.id2label[index] for index in logits.argmax(-1).tolist()]
    return {"predictions": labels}
