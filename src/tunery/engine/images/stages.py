"""Where each family of image models keeps its layers."""

from typing import Any

from torch import nn

from tunery.presets.image_models import DETECTORS


def backbone_of(network: Any) -> Any:
    """The part that reads the pixels."""
    family = network.config.model_type
    if family in DETECTORS:
        holder = network.model.backbone
        return getattr(holder, "conv_encoder", holder).model
    return network.backbone if family == "upernet" else network.base_model


def stages_of(network: Any) -> list[nn.Module]:
    """The stem, and then the layers that `train.freeze_layers` counts."""
    backbone = backbone_of(network)
    family = backbone.config.model_type
    if family == "resnet":
        return [backbone.embedder, *backbone.encoder.stages]
    return [getattr(backbone, "embeddings", nn.Identity()), *_layers_of(backbone)]


def keep_lowest(network: Any, count: int) -> None:
    """Of a transformer's layers."""
    del _layers_of(backbone_of(network))[count:]
    set_depth(network.config, count)


def set_depth(config: Any, count: int) -> None:
    if config.model_type == "dinov2" and count < config.num_hidden_layers:
        config.stage_names = config.stage_names[: count + 1]
        config.out_indices = [count]
    config.num_hidden_layers = count


def frozen_stages(network: Any) -> list[nn.Module]:
    """Those at the bottom that nothing trains. A stem alone is not worth knowing of."""
    stages = stages_of(network)
    trained = (
        number for number, stage in enumerate(stages) if any(w.requires_grad for w in stage.parameters())
    )
    count = next(trained, len(stages))
    return stages[:count] if count > 1 else []


def freeze_lowest(network: Any, count: int) -> None:
    network.requires_grad_()  # transformers freezes a detector's backbone by itself.
    for stage in stages_of(network)[: count and count + 1]:
        stage.requires_grad_(False)


def hold_still(network: Any) -> None:
    """Batch norms keep their statistics, so an image's loss does not depend on what it is batched with.

    Frozen stages drop nothing, so their outputs are the same each time.
    """
    norms = (module for module in network.modules() if isinstance(module, nn.BatchNorm2d))
    for module in (*norms, *frozen_stages(network)):
        module.eval()


def _layers_of(backbone: Any) -> Any:
    holder = getattr(backbone, "encoder", backbone)
    return next(getattr(holder, name) for name in ("layer", "layers", "stages") if hasattr(holder, name))
