"""LoRA adapters beside one copy of their base. Each token of a step goes through its own reply's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load
from torch import Tensor, nn

from tunery.specs.errors import InputError

FILE = "adapter_model.safetensors"
_NOT_PLAIN = ("use_dora", "alpha_pattern", "rank_pattern", "alora_invocation_tokens", "layer_replication")
_PREFIX, _DOWN, _UP = "base_model.model.", ".lora_A.weight", ".lora_B.weight"


@dataclass(frozen=True, eq=False)
class Adapter:
    layers: Mapping[str, tuple[Tensor, Tensor]]
    """Down, and up with the scale in it, by the name of the base's layer."""

    @classmethod
    def read(cls, file: Path, config: Mapping[str, Any]) -> Self | None:
        """None if it is more than a low-rank sum in some linear layers, and so has to be merged."""
        weights = load(file.read_bytes())
        names = [name.removeprefix(_PREFIX).removesuffix(_DOWN) for name in weights if name.endswith(_DOWN)]
        expected = {f"{_PREFIX}{name}{end}" for name in names for end in (_DOWN, _UP)}
        if any(map(config.get, _NOT_PLAIN)) or weights.keys() != expected:
            return None
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise InputError(f"{file} has weights that are NaN or infinite. Train the adapter again.")
        scale = config["lora_alpha"] / (math.sqrt(config["r"]) if config.get("use_rslora") else config["r"])
        return cls(
            {
                one: (weights[_PREFIX + one + _DOWN], scale * weights[_PREFIX + one + _UP].float())
                for one in names
            }
        )


class Router:
    """Says, for the step in progress, which adapters take part and which rows are whose."""

    def __init__(self) -> None:
        self._adapters: tuple[Adapter, ...] = ()
        self._owners: dict[int, Tensor] = {}
        self._joined: dict[str, tuple[Tensor, Tensor, tuple[int, ...]] | None] = {}
        self._foreign: dict[tuple[int, tuple[int, ...]], Tensor] = {}

    def attach(self, network: Any, adapter: Adapter) -> Adapter:
        """Gives it on the base's device. Steps may be running meanwhile."""
        for name, (down, up) in adapter.layers.items():
            parent, _, leaf = name.rpartition(".")
            layer = getattr(network.get_submodule(parent), leaf)
            base = layer.base if isinstance(layer, _Adapted) else layer
            shape = base.weight.shape if isinstance(base, nn.Linear) else base.weight.T.shape  # GPT-2's
            if shape != (len(up), down.shape[1]) or len(down) != up.shape[1]:
                raise InputError(
                    f"The adapter does not fit {name} of its base. Name the base that it was made for."
                )
            if layer is base:
                setattr(network.get_submodule(parent), leaf, _Adapted(base, name, self))
        place = {"device": network.device, "dtype": network.dtype}
        return Adapter(
            {name: (down.to(**place), up.to(**place)) for name, (down, up) in adapter.layers.items()}
        )

    def route(self, by_slot: Sequence[Any], slots: Tensor | None) -> None:
        """A layer sees all the tokens, whose `slots` are given, or only the last of each slot."""
        adapters = tuple(sorted({one for one in by_slot if one}, key=id))
        if adapters != self._adapters:
            self._adapters, self._joined = adapters, {}
        self._foreign, self._owners = {}, {}
        if slots is not None and adapters and len(set(by_slot)) > 1:
            owners = torch.tensor(
                [adapters.index(one) if one else -1 for one in by_slot], device=slots.device
            )
            self._owners = {len(slots): owners[slots], len(owners): owners}

    def add(self, name: str, inputs: Tensor, outputs: Tensor) -> Tensor:
        """All adapters are one pair of products, and each row keeps only its own adapter's ranks."""
        if name not in self._joined:
            self._joined[name] = self._join(name)
        if (joined := self._joined[name]) is None:
            return outputs
        down, up, ranks = joined
        narrow = inputs @ down.T
        if self._owners:
            if (key := (len(inputs), ranks)) not in self._foreign:
                columns = torch.arange(len(ranks)).repeat_interleave(torch.tensor(ranks)).to(inputs.device)
                self._foreign[key] = self._owners[len(inputs)][:, None] != columns
            narrow.masked_fill_(self._foreign[key], 0)
        return outputs.addmm_(narrow, up.T)

    def _join(self, name: str) -> tuple[Tensor, Tensor, tuple[int, ...]] | None:
        if not (pairs := [one.layers[name] for one in self._adapters if name in one.layers]):
            return None
        ranks = tuple(len(one.layers[name][0]) if name in one.layers else 0 for one in self._adapters)
        downs, ups = zip(*pairs, strict=True)
        return (*pairs[0], ranks) if len(pairs) == 1 else (torch.cat(downs), torch.cat(ups, dim=1), ranks)


class _Adapted(nn.Module):
    def __init__(self, base: nn.Module, name: str, router: Router) -> None:
        super().__init__()
        self.base, self._name, self._router = base, name, router

    def forward(self, inputs: Tensor) -> Tensor:
        return self._router.add(self._name, inputs, self.base(inputs))
