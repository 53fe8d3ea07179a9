"""Safetensors files, written one tensor at a time. The library wants them all in memory at once."""

import json
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

from tunery.storage import files

INDEX_FILE = "model.safetensors.index.json"
# As transformers does, which leaves most models in one file.
_LARGEST_JOINED_BYTES = 50e9
_CHUNK_BYTES = 1 << 24


class Entry(NamedTuple):
    dtype: str
    """As the format spells it, such as F32."""
    shape: list[int]
    size: int
    """In bytes."""


def shard_name(file: str, number: int, shards: int) -> str:
    stem, _, suffix = file.partition(".")
    return file if shards == 1 else f"{stem}-{number + 1:05}-of-{shards:05}.{suffix}"


def shards_of(file: Path) -> list[Path]:
    """The files that stand for this one: itself, or all of its shards, even those that are missing."""
    found = next(file.parent.glob(f"{file.stem}-?????-of-?????{file.suffix}"), None)
    shards = int(found.stem[-5:]) if found else 1
    return [file.with_name(shard_name(file.name, number, shards)) for number in range(shards)]


def widest_first(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """In this order every tensor is aligned."""
    return dict(
        sorted(entries.items(), key=lambda item: -int("".join(filter(str.isdigit, item[1].dtype)) or 8))
    )


def write_header(file: IO[bytes], entries: Mapping[str, Entry]) -> None:
    """The bytes of the tensors must follow, in this order."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, (dtype, shape, size) in entries.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)


def write_index(folder: Path, file_of: Mapping[str, str], size: int) -> None:
    index = {"metadata": {"total_size": size}, "weight_map": file_of}
    files.write_text(folder / INDEX_FILE, json.dumps(index, indent=2) + "\n")


def copy_model(source: Path, target: Path) -> None:
    """Copies the weights of a checkpoint, and joins them if several processes wrote them."""
    shards = [shard for shard in shards_of(source / "model.safetensors") if (source / INDEX_FILE).is_file()]
    if shards and sum(shard.stat().st_size for shard in shards) <= _LARGEST_JOINED_BYTES:
        _join(shards, target / "model.safetensors")
        return
    for file in (*source.glob("*model*.safetensors"), *source.glob(INDEX_FILE)):
        shutil.copyfile(file, target / file.name)


def _join(shards: list[Path], target: Path) -> None:
    entries, places = {}, {}
    with ExitStack() as stack:
        for shard in shards:
            file = stack.enter_context(shard.open("rb"))
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            header.pop("__metadata__", None)
            for name, facts in header.items():
                start, end = facts["data_offsets"]
                entries[name] = Entry(facts["dtype"], facts["shape"], end - start)
                places[name] = (file, file.tell() + start)
        joined = stack.enter_context(target.open("wb"))
        write_header(joined, entries := widest_first(entries))
        for name, entry in entries.items():
            file, start = places[name]
            file.seek(start)
            for done in range(0, entry.size, _CHUNK_BYTES):
                joined.write(file.read(min(_CHUNK_BYTES, entry.size - done)))
