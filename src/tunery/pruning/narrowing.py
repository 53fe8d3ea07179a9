"""Chooses the widest ResNet that meets the target."""

from collections.abc import Sequence
from typing import Any

from tunery.engine.examples import Example
from tunery.engine.images.objective import SeeingObjective
from tunery.engine.images.stages import backbone_of
from tunery.engine.path import PlainPath
from tunery.presets.any_model import architecture_of
from tunery.presets.image_models import DETECTORS, ImageArchitecture
from tunery.pruning.convolutions import Narrower, Widths
from tunery.pruning.structure import CannotPrune, parameters_of
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.results import ModelShape
from tunery.specs.shrinking import PruneOptions
from tunery.tasks import timing

FAMILIES = ("resnet", *DETECTORS)
_SHARES = [parts / 32 for parts in range(31, 3, -1)]
_BLOCK = 8
"""Vector units want a multiple of it."""


def narrow(
    objective: SeeingObjective, examples: Sequence[Example], options: PruneOptions, context: Context
) -> tuple[Any, ModelShape, ModelShape]:
    """The new network, and the shapes before and after. Their channels are those of the last stage."""
    whole = objective.network
    allowed = _allowed(whole, options)
    context.stage("Ranking channels")
    narrower = Narrower(objective, examples, context.progress)

    def milliseconds(network: Any) -> list[float]:
        paths = [PlainPath(type(objective)(one)) for one in (whole, network)]
        return timing.milliseconds([path.outputs_alone for path in paths], examples)

    context.stage("Trying shapes")
    while options.speedup and len(allowed) > 1:
        middle = (len(allowed) - 1) // 2
        before, after = milliseconds(narrower.cut(allowed[middle], refit=False))
        allowed = allowed[: middle + 1] if before >= options.speedup * after else allowed[middle + 1 :]
    times = milliseconds(network := narrower.cut(allowed[0], refit=True))
    if (reached := times[0] / times[1]) < (options.speedup or 0):
        context.warn(f"The pruned model is {reached:.2f} times as fast, short of {options.speedup:g}.")
    return network, _shape(whole, times[0]), _shape(network, times[1])


def _allowed(network: Any, options: PruneOptions) -> list[Widths]:
    """From the widest down."""
    if options.layers or options.heads:
        raise InputError(
            "A convolutional network loses only channels. Leave prune.layers and prune.heads unset."
        )
    config = backbone_of(network).config
    whole = Widths(config.embedding_size, tuple(config.hidden_sizes))
    block = _BLOCK * (4 if config.layer_type == "bottleneck" else 1)
    tried = [one for one in dict.fromkeys(_scaled(whole, share, block) for share in _SHARES) if one != whole]
    # A block has a shortcut of its own only where its width changes, and that must stay as it is.
    allowed = [one for one in tried if (one.stem == one.stages[0]) == (whole.stem == whole.stages[0])]
    if not allowed:
        raise CannotPrune("This network is as narrow as pruning can make it.", "Export it as it is.")
    if options.channels:
        if not allowed[-1].stages[-1] <= options.channels < whole.stages[-1]:
            raise InputError(
                f"prune.channels is the width of the last stage. Set it from {allowed[-1].stages[-1]} to "
                f"{whole.stages[-1] - 1}."
            )
        allowed = [one for one in allowed if one.stages[-1] <= options.channels]
    for place, (name, most) in enumerate((("size", options.size), ("work", options.work))):
        shares = [_costs(network, one)[place] / _costs(network, whole)[place] for one in allowed]
        if most and shares[-1] > most:
            raise CannotPrune(
                f"The least that pruning can leave of this model's {name} is {shares[-1] + 0.005:.2f}.",
                f"Raise prune.{name}.",
            )
        allowed = [one for one, share in zip(allowed, shares, strict=True) if share <= (most or 1)]
    return allowed


def _scaled(whole: Widths, share: float, block: int) -> Widths:
    def scaled(width: int, step: int) -> int:
        return min(max(round(share * width / step), 1) * step, width)

    return Widths(scaled(whole.stem, _BLOCK), tuple(scaled(width, block) for width in whole.stages))


def _costs(network: Any, widths: Widths) -> tuple[float, float]:
    """Weights and arithmetic."""
    config = network.config.to_dict()
    config.get("backbone_config", config).update(embedding_size=widths.stem, hidden_sizes=widths.stages)
    model = architecture_of(config, "the model")
    assert isinstance(model, ImageArchitecture)
    return model.parameters, sum(stage.products for stage in model.stages)


def _shape(network: Any, milliseconds: float) -> ModelShape:
    config = backbone_of(network).config
    return ModelShape(
        parameters=parameters_of(network),
        layers=sum(config.depths),
        channels=config.hidden_sizes[-1],
        heads=0,
        milliseconds=milliseconds,
    )
