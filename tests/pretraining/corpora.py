"""Seeded text that a tiny model can learn, and the settings of such a model."""

import random

from tests.toy_data import FILLER, KINDS

CAUSAL, MASKED = "language-modeling", "masked-language-modeling"
SHAPE = {"layers": 1, "heads": 2, "width": 32, "context": 32}
BRIEF = {"device": "cpu", "train.max_steps": 3, "train.batch_size": 8, "train.keep_checkpoints": 0}


def new(family, **changes):
    return BRIEF | {"architecture": SHAPE | {"family": family} | changes}


def sentences(count, seed=0):
    """The last word of each follows from the one before "is"."""
    generator = random.Random(seed)
    for _ in range(count):
        kind = generator.choice(list(KINDS))
        yield " ".join([*generator.choices(FILLER, k=3), generator.choice(KINDS[kind]), "is", kind])


def documents(count=120, seed=0):
    return [{"text": text} for text in dict.fromkeys(sentences(count, seed))]


def running_text(paragraphs=60):
    return "\n\n".join("\n".join(sentences(3, seed)) for seed in range(paragraphs))
