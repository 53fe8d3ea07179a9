"""A tokenised corpus as a folder of arrays, which is mapped into memory and not read.

    shards.json           the manifest
    tokenizer/            the files of the tokenizer that made the tokens
    tokens-00000.bin      one shard's documents end to end, without special tokens, little-endian
    offsets-00000.bin     where each document starts, and where the last ends, as little-endian int64

No document spans two shards.
"""

import hashlib
import os
import shutil
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field

from tunery.specs.errors import InputError
from tunery.storage.documents import Document

MANIFEST, TOKENIZER_FOLDER = "shards.json", "tokenizer"
SHARD_TOKENS = 1 << 28

Tokens = NDArray[np.unsignedinteger[Any]]
_OFFSET = np.dtype("<i8")


class Shard(BaseModel):
    documents: int = Field(ge=1)
    tokens: int = Field(ge=1)


class Manifest(Document):
    kind: Literal["tunery-token-shards"] = "tunery-token-shards"
    tokenizer: str
    """Its name, for people. Its files are in the folder."""
    vocabulary_size: int = Field(ge=1)
    dtype: Literal["uint16", "uint32"]
    shards: list[Shard]
    fingerprint: str
    """A hash of all the documents, in order."""


def is_shard_folder(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.path.isfile(Path(path) / MANIFEST)  # noqa: PTH113


def is_shard_file(name: str) -> bool:
    """Whether a shard folder may hold an entry of this name."""
    is_array = name.startswith(("tokens-", "offsets-")) and name.endswith(".bin")
    return is_array or name in (MANIFEST, TOKENIZER_FOLDER)


def token_type(vocabulary_size: int) -> Literal["uint16", "uint32"]:
    return "uint16" if vocabulary_size <= 1 << 16 else "uint32"


class ShardWriter:
    """Fills an empty folder, such as one from `storage.files.new_folder`. The manifest comes last."""

    def __init__(
        self,
        folder: Path,
        tokenizer: str,
        tokenizer_files: Iterable[Path],
        vocabulary_size: int,
        shard_tokens: int = SHARD_TOKENS,
    ) -> None:
        self._folder, self._tokenizer = folder, tokenizer
        self._vocabulary_size, self._shard_tokens = vocabulary_size, shard_tokens
        self._dtype = np.dtype(token_type(vocabulary_size)).newbyteorder("<")
        self._shards: list[Shard] = []
        self._token_hash, self._length_hash = hashlib.sha256(), hashlib.sha256()
        (folder / TOKENIZER_FOLDER).mkdir(parents=True)
        for file in tokenizer_files:
            shutil.copyfile(file, folder / TOKENIZER_FOLDER / file.name)

    def add(self, document: ArrayLike) -> None:
        tokens = np.asarray(document)
        self.add_many(tokens, [len(tokens)])

    def add_many(self, tokens: ArrayLike, lengths: ArrayLike) -> None:
        """Documents that lie end to end. Empty ones are left out."""
        flat, sizes = np.asarray(tokens), np.asarray(lengths, dtype=_OFFSET)
        if sizes.sum() != len(flat):
            raise ValueError("The lengths do not add up to the number of tokens.")
        if len(flat) and not 0 <= flat.min() <= flat.max() < self._vocabulary_size:
            raise ValueError("A token is outside the vocabulary.")
        flat, sizes = flat.astype(self._dtype), sizes[sizes > 0]
        self._token_hash.update(flat.tobytes())
        self._length_hash.update(sizes.tobytes())
        while len(sizes):
            is_open = self._shards and self._shards[-1].tokens < self._shard_tokens
            used = self._shards[-1].tokens if is_open else 0
            ends = used + np.cumsum(sizes)
            ends = ends[: np.searchsorted(ends, self._shard_tokens) + 1]
            self._append(flat[: ends[-1] - used], ends, is_new=not is_open)
            flat, sizes = flat[ends[-1] - used :], sizes[len(ends) :]

    def finish(self) -> Manifest:
        manifest = Manifest(
            tokenizer=self._tokenizer,
            vocabulary_size=self._vocabulary_size,
            dtype=token_type(self._vocabulary_size),
            shards=self._shards,
            fingerprint=hashlib.sha256(self._token_hash.digest() + self._length_hash.digest()).hexdigest(),
        )
        manifest.write(self._folder / MANIFEST)
        return manifest

    def _append(self, tokens: Tokens, ends: NDArray[np.int64], is_new: bool) -> None:
        earlier = 0 if is_new else self._shards.pop().documents
        token_file, offset_file = _files(self._folder, len(self._shards))
        self._shards.append(Shard(documents=earlier + len(ends), tokens=int(ends[-1])))
        with token_file.open("ab") as file:
            file.write(tokens.tobytes())
        with offset_file.open("ab") as file:
            file.write(bytes(_OFFSET.itemsize if is_new else 0) + ends.astype(_OFFSET).tobytes())


class TokenShards(Sequence[Tokens]):
    """The documents of a shard folder. Each is a read-only view of its file.

    Opening checks the sizes and the offsets. `check_tokens` reads every token too.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        try:
            self.manifest = Manifest.read(self.folder / MANIFEST)
        except InputError as error:
            raise InputError(str(error).replace("train again", "curate the corpus again")) from None
        self.tokenizer_folder = self.folder / TOKENIZER_FOLDER
        if not self.tokenizer_folder.is_dir():
            raise _damaged(self.tokenizer_folder)
        self._tokens: list[Tokens] = []
        self._offsets: list[NDArray[np.int64]] = []
        dtype = np.dtype(self.manifest.dtype).newbyteorder("<")
        for number, shard in enumerate(self.manifest.shards):
            token_file, offset_file = _files(self.folder, number)
            offsets = _mapped(offset_file, _OFFSET, shard.documents + 1)
            if offsets[0] != 0 or offsets[-1] != shard.tokens or (np.diff(offsets) <= 0).any():
                raise _damaged(offset_file)
            self._offsets.append(offsets)
            self._tokens.append(_mapped(token_file, dtype, shard.tokens))
        self._firsts = [0, *accumulate(shard.documents for shard in self.manifest.shards)]

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, index: int) -> Tokens: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tokens]: ...
    def __getitem__(self, index: int | slice) -> Tokens | list[Tokens]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        shard = bisect_right(self._firsts, chosen) - 1
        offsets, place = self._offsets[shard], chosen - self._firsts[shard]
        return self._tokens[shard][offsets[place] : offsets[place + 1]]

    def __iter__(self) -> Iterator[Tokens]:
        for tokens, offsets in zip(self._tokens, self._offsets, strict=True):
            yield from (tokens[start:end] for start, end in pairwise(offsets))

    def __reduce__(self) -> tuple[type["TokenShards"], tuple[Path]]:
        """Another process maps the files itself."""
        return TokenShards, (self.folder,)

    @property
    def total_tokens(self) -> int:
        return sum(shard.tokens for shard in self.manifest.shards)

    def lengths(self) -> NDArray[np.int64]:
        """The number of tokens in each document."""
        return np.concatenate([np.zeros(0, np.int64), *map(np.diff, self._offsets)])

    def check_tokens(self) -> None:
        for number, tokens in enumerate(self._tokens):
            if tokens.max() >= self.manifest.vocabulary_size:
                raise _damaged(_files(self.folder, number)[0])


def _files(folder: Path, number: int) -> tuple[Path, Path]:
    return folder / f"tokens-{number:05}.bin", folder / f"offsets-{number:05}.bin"


def _mapped(path: Path, dtype: np.dtype[Any], items: int) -> NDArray[Any]:
    try:
        if path.stat().st_size != items * dtype.itemsize:
            raise _damaged(path)
        return np.asarray(np.memmap(path, dtype, mode="r"))
    except OSError:
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is missing or damaged. Restore it from a copy, or curate the corpus again.")
