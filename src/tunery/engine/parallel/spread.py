"""A model laid out over a mesh of processes, with the axes data, shards and tensor."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor

from tunery.engine import four_bit, hardware, placing
from tunery.engine.parallel import tensor
from tunery.engine.parallel.tensor import Cut
from tunery.engine.team import Team, open_link
from tunery.presets.layouts import AXES, Layout

_BUCKET_VALUES = 1 << 22


@dataclass(frozen=True)
class Place:
    """How one weight is held."""

    weight: nn.Parameter
    shape: torch.Size
    """Of the whole weight."""
    cut: Cut | None

    @property
    def is_sharded(self) -> bool:
        return isinstance(self.weight, DTensor)

    @property
    def copied_along(self) -> tuple[str, ...]:
        is_divided = {"shards": self.is_sharded, "tensor": self.cut is not None}
        return tuple(axis for axis in AXES if not is_divided.get(axis))


class Spread:
    def __init__(self, network: Any, layout: Layout, team: Team, device: torch.device) -> None:
        self.network, self.layout, self.team, self.device = network, layout, team, device
        self.class_name = type(network).__name__  # FSDP changes it.
        self.gathers_as: torch.dtype | None = None
        self.places = {name: Place(one, one.shape, None) for name, one in network.named_parameters()}
        self._mesh = init_device_mesh(
            device.type, tuple(getattr(layout, axis) for axis in AXES), mesh_dim_names=AXES
        )
        for axis in AXES:
            if getattr(layout, axis) > 1:
                open_link(device, self._mesh.get_group(axis))

    def divide(self, frozen: torch.dtype, gathers_as: torch.dtype | None, *, in_four_bits: bool) -> None:
        """Moves the network to the device a layer at a time, and keeps only this process's part of each."""
        network, self.gathers_as = self.network, gathers_as
        layers = placing.layers_of(network)
        cuts = dict(cut for layer in layers if self.layout.tensor > 1 for cut in tensor.cuts_of(layer))
        before = {name: (place.shape, cuts.get(place.weight)) for name, place in self.places.items()}
        outside = placing.outside(network, layers)
        if self.layout.shards > 1 and self.device.type == "cpu":
            # FSDP's buffers come and go between activations. Kept, they leave holes that undo the saving.
            layer_bytes = sum(weight.nbytes for weight in layers[0].parameters()) // self.layout.tensor
            hardware.keep_freed_blocks(below=layer_bytes // 4)
        placing.move_buffers(network, self.device)
        for layer in layers:
            self._place_layer(layer, cuts, frozen, in_four_bits)
        placing.move_all(outside, self.device, frozen)
        # A head and the last norm are small, and stay whole so that they can be fitted and read anywhere.
        self._shard(network, whole=set(outside) - set(placing.tables_of(network)))
        self.places = {
            name: Place(weight, *before[name])
            for name, weight in network.named_parameters()
            if name in before
        }

    def rank_along(self, axis: str) -> int:
        return int(self._mesh.get_local_rank(axis))

    @property
    def reader(self) -> int:
        """Processes with the same number here compute the same examples."""
        return self.team.rank // self.layout.tensor

    def run(self, module: Any, compute: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """Computes with the module's weights at hand, as its own forward pass would have them."""
        return module.run_gathered(compute, *inputs) if self.layout.shards > 1 else compute(*inputs)

    def let_go(self) -> None:
        """With no backward pass, the tables would stay gathered."""
        if self.layout.shards > 1:
            self.network.reshard()

    def whole(self, name: str, own: Tensor) -> Tensor:
        """From this process's part of a weight, or of anything that is held as that weight is."""
        place = self.places[name]
        if isinstance(held := place.weight, DTensor):
            shards = DTensor.from_local(
                own, held.device_mesh, held.placements, shape=held.shape, stride=held.stride()
            )
            own = shards.full_tensor()
        if place.cut:
            pieces = [torch.empty_like(own) for _ in range(self.layout.tensor)]
            distributed.all_gather(pieces, own.contiguous(), self._mesh.get_group("tensor"))
            own = place.cut.join(pieces)
        return own

    def part(self, name: str, whole: Tensor) -> Tensor:
        place = self.places[name]
        own = place.cut.piece(whole, self.rank_along("tensor"), self.layout.tensor) if place.cut else whole
        if not place.is_sharded:
            return own
        rows = math.ceil(len(own) / self.layout.shards)
        return own[self.rank_along("shards") * rows :][:rows]

    def sum_over_copies(self, grads: dict[str, Tensor]) -> None:
        for axis in AXES:
            if getattr(self.layout, axis) > 1:
                copied = [grad for name, grad in grads.items() if axis in self.places[name].copied_along]
                for bucket in _buckets(copied):
                    _sum(bucket, self._mesh.get_group(axis))

    def copies_of(self, name: str) -> int:
        return math.prod(getattr(self.layout, axis) for axis in self.places[name].copied_along)

    def _place_layer(
        self, layer: nn.Module, cuts: dict[nn.Parameter, Cut], frozen: torch.dtype, in_four_bits: bool
    ) -> None:
        for weight in layer.parameters():
            own = weight.data
            if cut := cuts.get(weight):
                own = cut.piece(own, self.rank_along("tensor"), self.layout.tensor)
            placing.move(weight, own, self.device, frozen)
        if in_four_bits:
            four_bit.pack(layer)
        if self.layout.tensor > 1:  # After packing, which replaces the layers that this marks.
            tensor.connect(layer, self._mesh.get_group("tensor"))
        self._shard(layer, whole=set())

    def _shard(self, module: Any, whole: set[nn.Parameter]) -> None:
        if self.layout.shards == 1:
            return
        # Left to autocast, a 16-bit copy of every whole layer would be kept for the backward pass.
        policy = fsdp.MixedPrecisionPolicy(self.gathers_as, torch.float32)
        unsharded = [one for one in module.parameters() if one not in whole and not isinstance(one, DTensor)]
        fsdp.fully_shard(module, mesh=self._mesh["shards"], mp_policy=policy, ignored_params=whole)
        for weight in unsharded:
            placing.discard(weight)
        # Each loss is already divided by the count of the whole step.
        module.set_gradient_divide_factor(1.0)
        module.set_force_sum_reduction_for_comms(True)
        module.run_gathered = _call
        fsdp.register_fsdp_forward_method(module, "run_gathered")


def local(values: Tensor) -> Tensor:
    return values.to_local().detach() if isinstance(values, DTensor) else values.detach()


def _call(compute: Callable[..., Tensor], *inputs: Any) -> Tensor:
    return compute(*inputs)


def _buckets(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Small tensors travel together, and a large one alone, which needs no copy."""
    bucket: list[Tensor] = []
    size = 0
    for one in tensors:
        if one.numel() >= _BUCKET_VALUES // 4:
            yield [one]
            continue
        bucket.append(one)
        if (size := size + one.numel()) >= _BUCKET_VALUES:
            yield bucket
            bucket, size = [], 0
    if size:
        yield bucket


def _sum(bucket: Sequence[Tensor], group: Any) -> None:
    if len(bucket) == 1 and bucket[0].is_contiguous():
        distributed.all_reduce(bucket[0], group=group)
        return
    joined = torch.cat([one.flatten() for one in bucket])
    distributed.all_reduce(joined, group=group)
    for one, summed in zip(bucket, joined.split_with_sizes([one.numel() for one in bucket]), strict=True):
        one.copy_(summed.view_as(one))
