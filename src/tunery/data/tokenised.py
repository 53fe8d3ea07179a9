"""A corpus that comes with its tokens. Its text is decoded once, for the checks and the split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tunery.data.token_shards import Tokens, TokenShards
from tunery.specs.errors import InputError

_TOKENS_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Tokenised:
    shards: TokenShards
    tokenizer: Tokenizer
    chosen: NDArray[np.int64]
    """For each record, the number of its document."""

    @classmethod
    def at(cls, folder: Path) -> "Tokenised":
        shards = TokenShards(folder)
        shards.check_tokens()
        file = shards.tokenizer_folder / "tokenizer.json"
        try:
            return cls(shards, Tokenizer.from_file(str(file)), np.arange(len(shards)))
        except Exception as error:  # noqa: BLE001 - the library raises nothing narrower
            raise InputError(
                f"Cannot read {file}: {error}. Restore it, or curate the corpus again."
            ) from None

    @property
    def tokenizer_folder(self) -> Path:
        return self.shards.tokenizer_folder

    @property
    def has_mask(self) -> bool:
        return any(self.tokenizer.token_to_id(mask) is not None for mask in ("[MASK]", "<mask>"))

    def suits(self, tokenizer: Tokenizer) -> bool:
        """Whether every id means the same to it."""
        return bool(self.tokenizer.get_vocab().items() <= tokenizer.get_vocab().items())

    def select(self, indices: NDArray[np.int64]) -> "Tokenised":
        return replace(self, chosen=self.chosen[indices])

    def documents(self) -> Iterator[Tokens]:
        return (self.shards[int(number)] for number in self.chosen)

    def texts(self) -> Iterator[str]:
        waiting: list[Sequence[int]] = []
        tokens = 0
        for number, document in enumerate(self.documents(), 1):
            waiting.append(document.tolist())
            if (tokens := tokens + len(document)) > _TOKENS_AT_ONCE or number == len(self.chosen):
                yield from self.tokenizer.decode_batch(waiting, skip_special_tokens=False)
                waiting, tokens = [], 0
