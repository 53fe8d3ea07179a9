"""A plain Trainer script for extractive question answering."""

from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, Trainer, set_seed

from benchmarks.corpora import Record
from benchmarks.quality.peer_arguments import training_arguments

STRIDE = 128
MAX_ANSWER_TOKENS = 30

# The model's inputs, and the characters that each of the context's tokens covers, by position.
Window = tuple[dict[str, list[int]], dict[int, tuple[int, int]]]


def windows_of(record: Record, tokenizer: Any, max_length: int) -> list[Window]:
    encoded = tokenizer(
        record["question"].strip(),
        record["context"],
        truncation="only_second",
        max_length=max_length,
        stride=STRIDE,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    return [
        (
            {name: encoded[name][index] for name in tokenizer.model_input_names if name in encoded},
            {at: offsets[at] for at, part in enumerate(encoded.sequence_ids(index)) if part == 1},
        )
        for index, offsets in enumerate(encoded["offset_mapping"])
    ]


def labelled(window: Window, answer: Record) -> Record:
    """A window without the whole answer points at its first token."""
    inputs, spans = window
    start, end = answer["start"], answer["start"] + len(answer["text"])
    covered = [at for at, (left, right) in spans.items() if left < end and right > start]
    if not covered or spans[min(spans)][0] > start or spans[max(spans)][1] < end:
        covered = [0]
    return {**inputs, "start_positions": covered[0], "end_positions": covered[-1]}


@torch.inference_mode()
def best_answer(model: Any, context: str, windows: list[Window]) -> str:
    candidates = []
    for inputs, spans in windows:
        output = model(**{name: torch.tensor([values]) for name, values in inputs.items()})
        positions = list(spans)
        scores = output.start_logits[0, positions, None] + output.end_logits[0, None, positions]
        allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(MAX_ANSWER_TOKENS - 1)
        first, last = divmod(int(scores.masked_fill(~allowed, -torch.inf).argmax()), len(positions))
        text = context[spans[positions[first]][0] : spans[positions[last]][1]]
        candidates.append((float(scores[first, last]), text))
    return max(candidates)[1]


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    set_seed(job["seed"])
    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    model = AutoModelForQuestionAnswering.from_pretrained(job["model"])
    max_length = job["settings"]["max_length"]
    rows = [
        labelled(window, record["answers"][0])
        for record in job["train"]
        for window in windows_of(record, tokenizer, max_length)
    ]
    arguments = training_arguments(job, out)
    Trainer(model, arguments, train_dataset=Dataset.from_list(rows), processing_class=tokenizer).train()
    model.eval()
    answers = [
        best_answer(model, row["context"], windows_of(row, tokenizer, max_length)) for row in job["test"]
    ]
    return {"predictions": answers}
