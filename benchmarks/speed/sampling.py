"""Draws the rows that every contender is timed on."""

import random
from dataclasses import dataclass
from typing import Any

from transformers import AutoTokenizer

from benchmarks.corpora import Record
from benchmarks.speed.workloads import Workload

# Trainer's group_by_length sorts this many batches at a time on a data set of realistic size.
GROUPING_POOL_BATCHES = 50


@dataclass(frozen=True)
class Row:
    record: Record
    tokens: int
    supervised_tokens: int
    longest: int = 0
    """Of a pair's two conversations. `tokens` counts its prompt once."""


@dataclass(frozen=True)
class Sample:
    warm_up: list[Row]
    timed: list[Row]

    @property
    def tokens(self) -> int:
        return sum(row.tokens for row in self.timed)

    def peer_order(self, grouped_by_length: bool, seed: int) -> list[Record]:
        """The warm-up rows, then the timed ones in the order that the peer's sampler would give them."""
        timed = random.Random(seed).sample(self.timed, len(self.timed))
        if grouped_by_length:
            timed.sort(key=lambda row: row.tokens, reverse=True)
        return [row.record for row in self.warm_up + timed]


def draw(workload: Workload) -> Sample:
    """Takes evenly spaced batches from a pool sorted by length.

    A few random rows would group far worse than a whole data set does, which would slow the peer down.
    These group as they would in a real epoch, and their lengths span the data's.
    """
    rows = shuffled_rows(workload)
    size, steps = workload.batch_size, workload.timed_steps
    warm_up_rows = workload.warm_up_steps * size
    pool_batches = max(min(GROUPING_POOL_BATCHES, (len(rows) - warm_up_rows) // size), steps)
    if len(rows) < warm_up_rows + pool_batches * size:
        raise SystemExit(f"{workload.title}: {len(rows)} rows are too few for {steps} steps.")
    pool = sorted(rows[warm_up_rows:][: pool_batches * size], key=lambda row: row.tokens)
    starts = [int((step + 0.5) * pool_batches / steps) * size for step in range(steps)]
    return Sample(rows[:warm_up_rows], [row for start in starts for row in pool[start : start + size]])


def shuffled_rows(workload: Workload) -> list[Row]:
    """Leaves out the rows over the length limit, because contenders would cut them differently."""
    tokenizer = AutoTokenizer.from_pretrained(workload.model)
    records = workload.records()
    random.Random(0).shuffle(records)
    rows = (_count_tokens(record, tokenizer) for record in records)
    return [row for row in rows if workload.min_length <= (row.longest or row.tokens) <= workload.max_length]


def _count_tokens(record: Record, tokenizer: Any) -> Row:
    if "text" in record:
        return Row(record, len(tokenizer(record["text"])["input_ids"]), supervised_tokens=0)
    if "chosen" in record:
        sides = [
            _count_tokens({"messages": record["prompt"] + record[side]}, tokenizer)
            for side in ("chosen", "rejected")
        ]
        prompt, replies = (
            sides[0].tokens - sides[0].supervised_tokens,
            sum(one.supervised_tokens for one in sides),
        )
        return Row(record, prompt + replies, replies, max(one.tokens for one in sides))
    whole = tokenizer.apply_chat_template(record["messages"], return_dict=False)
    prompt = tokenizer.apply_chat_template(
        record["messages"][:-1], add_generation_prompt=True, return_dict=False
    )
    return Row(record, len(whole), len(whole) - len(prompt))
