"""Which shapes meet what the user asked for."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace

from tunery.pruning.structure import CannotPrune, Shape, Structure
from tunery.specs.errors import InputError, some
from tunery.specs.shrinking import PruneOptions

_NARROWEST_SHARE = 1 / 8
_CHANNEL_BLOCK = 32
"""Vector units and GGUF's 8-bit blocks both want a multiple of it."""


@dataclass(frozen=True)
class Limit:
    share_of: Callable[[Shape], float]
    most: float


class Shapes:
    """Those that the settings leave open."""

    def __init__(self, structure: Structure, options: PruneOptions) -> None:
        whole = structure.shape
        for name in ("layers", "channels", "heads"):
            if (getattr(options, name) or 0) > getattr(whole, name):
                raise InputError(f"prune.{name} is more than the model's {getattr(whole, name)}. Lower it.")
        block = _CHANNEL_BLOCK if whole.channels >= 4 * _CHANNEL_BLOCK else 1
        if structure.config.model_type == "dinov2":  # Its config gives them as a multiple of its width.
            block = structure.config.hidden_size
            if (options.channels or 0) % block:
                raise InputError(f"This model's config can describe only a multiple of {block} channels.")
        if structure.keeps_depth and options.layers not in (None, whole.layers):
            raise InputError(
                "This model's head reads its layers by number, so all stay. Leave prune.layers unset."
            )
        widths = [*range(block, whole.channels, block), whole.channels]
        usual_widths = [width for width in widths if width >= _NARROWEST_SHARE * whole.channels]
        self._widths = [options.channels] if options.channels else usual_widths
        self.depths = [options.layers] if options.layers else list(range(whole.layers, 0, -1))
        self.depths = self.depths[:1] if structure.keeps_depth else self.depths
        self.layouts = _layouts(structure, options.heads)

    @property
    def largest(self) -> Shape:
        return Shape(self.depths[0], self._widths[-1], *self.layouts[0])

    @property
    def smallest(self) -> Shape:
        return Shape(self.depths[-1], self._widths[0], *self.layouts[-1])

    def widest(self, depth: int, layout: tuple[int, int], limits: list[Limit]) -> Shape | None:
        shape = Shape(depth, 0, *layout)

        def is_over(width: int) -> bool:
            return any(one.share_of(replace(shape, channels=width)) > one.most for one in limits)

        fitting = bisect_right(self._widths, False, key=is_over)
        return replace(shape, channels=self._widths[fitting - 1]) if fitting else None

    def by_depth(self, limits: list[Limit]) -> list[Shape]:
        """From deep and narrow to shallow and wide, with as many heads as the limits allow."""
        for layout in self.layouts:
            found = []
            for depth in self.depths:
                if shape := self.widest(depth, layout, limits):
                    found.append(shape)
                    if shape.channels == self._widths[-1]:
                        break
            if found:
                return found
        return []


def limits_on_weights(structure: Structure, options: PruneOptions, shapes: Shapes) -> list[Limit]:
    limits = []
    for name, count in (("size", structure.parameters), ("work", structure.work)):
        if most := getattr(options, name):
            limit = Limit(_share(count, structure.shape), most)
            if (least := limit.share_of(shapes.smallest)) > most:
                raise CannotPrune(
                    f"The least that pruning can leave of this model's {name} is {least + 0.005:.2f}.",
                    f"Raise prune.{name}.",
                )
            limits.append(limit)
    return limits


def _share(count: Callable[[Shape], int], whole: Shape) -> Callable[[Shape], float]:
    return lambda shape: count(shape) / count(whole)


def _layouts(structure: Structure, heads: int | None) -> list[tuple[int, int]]:
    layouts, whole = structure.head_layouts(), structure.shape.heads
    if heads is None:
        return [(groups, each) for groups, each in layouts if 2 * groups * each >= whole]
    if found := [(groups, each) for groups, each in layouts if groups * each == heads]:
        return found
    if len(layouts) == 1:
        raise InputError("This model's config cannot describe fewer heads. Leave prune.heads unset.")
    counts = dict.fromkeys(groups * each for groups, each in layouts)
    raise InputError(
        f"This model's config cannot describe {heads} heads. Set prune.heads to {some(counts, 8)}."
    )
