"""Checkpoints that every process writes a share of. Each tensor is whole in one file, so any layout can
read them, and so can plain transformers."""

import copy
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from tunery.engine.parallel.spread import Spread, local
from tunery.engine.team import Team
from tunery.engine.weights import LoadedModel
from tunery.storage import tensor_files

_FORMATS = {
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float64: "F64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


class Wanted(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    gather: Callable[[], Tensor]
    """Every process must call it."""

    @classmethod
    def as_it_is(cls, values: Tensor) -> "Wanted":
        return cls(values.dtype, values.shape, values.detach)

    @property
    def entry(self) -> tensor_files.Entry:
        size = math.prod(self.shape) * self.dtype.itemsize
        return tensor_files.Entry(_FORMATS[self.dtype], list(self.shape), size)


def save_model(model: LoadedModel, spread: Spread, folder: Path) -> None:
    """Only the leader's folder counts."""
    network, team = model.network, spread.team
    wanted = {
        name: Wanted(place.weight.dtype, place.shape, partial(spread.whole, name, local(place.weight)))
        for name, place in spread.places.items()
    }
    if model.peft is not None:
        own = {name: one.gather().cpu() for name, one in wanted.items() if _is_adapter(name)}
        if team.leads:
            state = {f"base_model.model.{name}": values for name, values in own.items()}
            model.peft.save_pretrained(folder, save_embedding_layers=False, state_dict=state)
            (folder / "README.md").unlink(missing_ok=True)
    else:
        lasting = network.state_dict().keys()
        wanted |= {name: Wanted.as_it_is(one) for name, one in network.named_buffers() if name in lasting}
        file_of = write_shards(team, _as_stored(network, wanted), folder / "model.safetensors")
        if team.leads:
            if len(set(file_of.values())) > 1:
                tensor_files.write_index(folder, file_of, sum(one.entry.size for one in wanted.values()))
            config = copy.deepcopy(network.config)
            config.architectures, config.dtype = [spread.class_name], network.dtype
            config.save_pretrained(folder)
    if team.leads:
        if network.can_generate():
            network.generation_config.save_pretrained(folder)
        model.save_input_settings(folder)


def write_shards(team: Team, wanted: dict[str, Wanted], file: Path) -> dict[str, str]:
    """Returns each tensor's file. A process that cannot see the leader's folder writes none."""
    folder, writers = team.who_sees(file.parent)
    entries = tensor_files.widest_first({name: one.entry for name, one in wanted.items()})
    writers = writers[: max(len(entries), 1)]
    loads, writer_of = [(0, 0)] * len(writers), {}
    for name, entry in entries.items():
        writer_of[name] = number = loads.index(min(loads))
        loads[number] = (loads[number][0] + entry.size, loads[number][1] + 1)
    names = [tensor_files.shard_name(file.name, number, len(writers)) for number in range(len(writers))]
    own = writers.index(team.rank) if team.rank in writers else None
    with ExitStack() as stack:
        if own is not None:
            out = stack.enter_context((folder / names[own]).open("wb"))
            tensor_files.write_header(
                out, {name: one for name, one in entries.items() if writer_of[name] == own}
            )
        for name in entries:
            values = wanted[name].gather()
            if writer_of[name] == own:
                out.write(values.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        if own is not None:
            out.flush()
            os.fsync(out.fileno())  # The leader cannot do that for another node.
    team.wait()
    return {name: names[number] for name, number in writer_of.items()}


def _as_stored(network: Any, wanted: dict[str, Wanted]) -> dict[str, Wanted]:
    """Some families have other names in their files. Where shapes differ too, the names in memory stay,
    which transformers also reads."""
    blanks = {name: torch.empty(one.shape, device="meta") for name, one in wanted.items()}
    by_blank = {id(blank): wanted[name] for name, blank in blanks.items()}
    stored = revert_weight_conversion(network, dict(blanks))
    if {id(blank) for blank in stored.values()} != by_blank.keys():
        return wanted
    return {name: by_blank[id(blank)] for name, blank in stored.items()}


def _is_adapter(name: str) -> bool:
    return ".lora_" in name or "modules_to_save." in name
