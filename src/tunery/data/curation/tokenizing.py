"""Turns the documents that were kept into tokens."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tunery.data.curation import pieces


@dataclass(frozen=True)
class Tokenizing:
    name: str
    files: list[Path]
    definition: str
    """The text of tokenizer.json, since a worker may be on another machine."""

    @cached_property
    def identity(self) -> str:
        return hashlib.sha256(self.definition.encode()).hexdigest()

    def vocabulary_size(self) -> int:
        return int(max(_loaded(self.definition).get_vocab().values())) + 1

    def __call__(self, chunk: bytes) -> bytes:
        texts = [json.loads(line)["text"] for line in pieces.rows_of(chunk)]
        encodings = _loaded(self.definition).encode_batch_fast(texts, add_special_tokens=False)
        documents = [encoding.ids for encoding in encodings]
        tokens = np.fromiter(chain.from_iterable(documents), np.uint32)
        return pieces.as_piece({"tokens": tokens, "lengths": np.array(list(map(len, documents)))})


@lru_cache(maxsize=1)
def _loaded(definition: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # A document that spells out an end token must not seem to end there.
    tokenizer.encode_special_tokens = True
    return tokenizer
