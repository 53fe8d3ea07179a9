"""The ways to lay a model out over several processes."""

from collections.abc import Callable
from dataclasses import dataclass

from tunery.presets.architecture import Architecture
from tunery.presets.image_models import ImageArchitecture
from tunery.presets.seq2seq_models import Seq2SeqArchitecture
from tunery.specs.errors import InputError
from tunery.specs.parallel import ParallelOptions
from tunery.specs.train import TrainSpec

AXES = ("data", "shards", "tensor")


@dataclass(frozen=True)
class Layout:
    data: int = 1
    shards: int = 1
    tensor: int = 1
    nodes: int = 1

    @classmethod
    def of(cls, options: ParallelOptions) -> "Layout":
        return cls(options.data or 1, options.shards or 1, options.tensor or 1, options.nodes)

    @property
    def processes(self) -> int:
        return self.data * self.shards * self.tensor

    @property
    def on_a_node(self) -> int:
        return self.processes // self.nodes

    @property
    def readers(self) -> int:
        """The groups of processes that a step's examples are dealt to."""
        return self.data * self.shards

    @property
    def pieces(self) -> int:
        """Of one copy of the model's layers."""
        return self.shards * self.tensor

    @property
    def settings(self) -> dict[str, int]:
        return {f"parallel.{axis}": getattr(self, axis) for axis in AXES}


def processes_of(spec: TrainSpec) -> int:
    return spec.train.processes * spec.parallel.nodes


def require_possible(spec: TrainSpec) -> None:
    """As far as can be told without the model."""
    _allowed(spec, lambda _: None)


def layouts(spec: TrainSpec, model: Architecture, fast: bool) -> list[Layout]:
    """Those that the settings allow, from the least traffic between processes to the least memory."""
    if isinstance(model, ImageArchitecture | Seq2SeqArchitecture):
        which = "an image model" if isinstance(model, ImageArchitecture) else f"a {model.family} model"
        return _allowed(spec, lambda layout: f"{which} stays whole" if layout.pieces > 1 else None)
    return _allowed(spec, lambda layout: _obstacle(layout.tensor, model, fast))


def _allowed(spec: TrainSpec, obstacle: Callable[[Layout], str | None]) -> list[Layout]:
    options, total = spec.parallel, processes_of(spec)
    given = {axis: size for axis in AXES if (size := getattr(options, axis))}
    every = [
        Layout(total // (shards * tensor), shards, tensor, options.nodes)
        for tensor in _divisors(total)
        for shards in _divisors(total // tensor)
    ]
    meant = [layout for layout in every if not _distance(layout, given)]
    if allowed := [layout for layout in meant if not obstacle(layout)]:
        return allowed
    asked = " with ".join(f"parallel.{axis}={size}" for axis, size in given.items())
    problem = obstacle(meant[0]) if meant else f"data x shards x tensor must equal the processes, {total}"
    nearest = min((one for one in every if not obstacle(one)), key=lambda one: _distance(one, given))
    flags = " ".join(f"--set {key}={size}" for key, size in nearest.settings.items())
    needed = Layout(**given).processes
    more = f" Or set train.processes={needed}." if options.nodes == 1 and needed > total else ""
    raise InputError(f"{asked} is impossible: {problem}. The nearest layout that works is {flags}.{more}")


def _obstacle(tensor: int, model: Architecture, fast: bool) -> str | None:
    if tensor == 1:
        return None
    if not model.causal:
        return "only a decoder's layers can be shared"
    if not fast:
        return "sharing a layer needs the fast path"
    counts = {"heads": model.heads, "key and value heads": model.key_heads, "channels": model.wide}
    uneven = (f"the model's {size:,} {what}" for what, size in counts.items() if size % tensor)
    return next((f"{what} do not divide among {tensor} processes" for what in uneven), None)


def _distance(layout: Layout, given: dict[str, int]) -> float:
    """Zero where the layout has the given sizes."""
    sizes = ((getattr(layout, axis), size) for axis, size in given.items())
    return sum(max(own, size) / min(own, size) - 1 for own, size in sizes)


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
