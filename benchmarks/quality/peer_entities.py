"""A plain Trainer script for named entities, which labels the first piece of each word."""

from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    Trainer,
    set_seed,
)

from benchmarks.corpora import Record
from benchmarks.quality.peer_arguments import training_arguments

IGNORED = -100


def encode(record: Record, tokenizer: Any, max_length: int) -> tuple[dict[str, list[int]], dict[int, int]]:
    """The model's inputs, and the position of each word's first piece."""
    encoded = tokenizer(record["tokens"], is_split_into_words=True, truncation=True, max_length=max_length)
    first_pieces: dict[int, int] = {}
    for position, word in enumerate(encoded.word_ids()):
        if word is not None:
            first_pieces.setdefault(word, position)
    return dict(encoded), first_pieces


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    set_seed(job["seed"])
    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    tags = sorted({tag for record in job["train"] for tag in record["tags"]})
    model = AutoModelForTokenClassification.from_pretrained(job["model"], num_labels=len(tags))
    max_length = job["settings"]["max_length"]

    def labelled(record: Record) -> Record:
        inputs, first_pieces = encode(record, tokenizer, max_length)
        labels = [IGNORED] * len(inputs["input_ids"])
        for word, position in first_pieces.items():
            labels[position] = tags.index(record["tags"][word])
        return {**inputs, "labels": labels}

    @torch.inference_mode()
    def predict(record: Record) -> list[str]:
        inputs, first_pieces = encode(record, tokenizer, max_length)
        best = model(**{name: torch.tensor([values]) for name, values in inputs.items()}).logits[0].argmax(-1)
        words = range(len(record["tokens"]))
        return [tags[int(best[first_pieces[word]])] if word in first_pieces else "O" for word in words]

    Trainer(
        model,
        training_arguments(job, out),
        train_dataset=Dataset.from_list([labelled(record) for record in job["train"]]),
        data_collator=DataCollatorForTokenClassification(tokenizer),
    ).train()
    model.eval()
    return {"predictions": [predict(record) for record in job["test"]]}
