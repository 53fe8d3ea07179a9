"""The shapes of the models that see, read from their config.json, and what each of their stages costs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tunery.presets.architecture import Architecture
from tunery.specs.errors import InputError
from tunery.specs.registry import IMAGE_CLASSIFICATION, OBJECT_DETECTION, SEMANTIC_SEGMENTATION

PIXELS_IN_A_TOKEN = 16 * 16
"""Steps and batches are cut to size in tokens, so an image counts as so many."""
DETECTORS = ("detr", "conditional_detr", "table-transformer")
IMAGE_FAMILIES = {
    IMAGE_CLASSIFICATION: ("resnet", "vit", "dinov2"),
    OBJECT_DETECTION: DETECTORS,
    SEMANTIC_SEGMENTATION: ("dinov2", "segformer", "upernet"),
}
LIGHT_HEAD_WIDTH = 64
_BOTTLENECKS = {"layer_type": "bottleneck", "hidden_sizes": [256, 512, 1024, 2048]}
_BASIC = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
TIMM_RESNETS: dict[str, dict[str, Any]] = {
    "resnet18": _BASIC | {"depths": [2, 2, 2, 2]},
    "resnet34": _BASIC | {"depths": [3, 4, 6, 3]},
    "resnet50": _BOTTLENECKS | {"depths": [3, 4, 6, 3]},
    "resnet101": _BOTTLENECKS | {"depths": [3, 4, 23, 3]},
}
"""As transformers' own ResNet describes them."""
_Config = Mapping[str, Any]


@dataclass(frozen=True)
class Stage:
    """All but the weights are for one pixel of the input."""

    weights: float
    products: float
    """Multiplications."""
    kept: float
    """Values, until the backward pass."""
    output: float
    pairs: float = 0
    """Attention's multiplications, for each other pixel."""


@dataclass(frozen=True)
class ImageArchitecture(Architecture):
    stages: tuple[Stage, ...]
    """The stem, each of the layers that can be frozen, and all that follows them."""
    step: int
    """Its input's sides are multiples of this."""
    only_side: int | None

    @property
    def parameters(self) -> int:
        return round(sum(stage.weights for stage in self.stages))


def sees(family: object) -> bool:
    return any(family in families for families in IMAGE_FAMILIES.values())


def image_architecture(config: _Config, name: str) -> ImageArchitecture:
    family = config.get("model_type")
    try:
        stages, hidden, step = _READERS[str(family)](config)
        side = config.get("image_size", 224) if family == "vit" else None
        return ImageArchitecture(
            family=str(family),
            layers=len(stages) - 2,
            distinct_layers=len(stages) - 2,
            hidden=hidden,
            wide=4 * hidden,
            stored_bytes_per_weight=2 if "16" in str(config.get("dtype") or config.get("torch_dtype")) else 4,
            stages=tuple(stages),
            step=step,
            only_side=side and int(side),
            **_NO_TEXT,
        )
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise InputError(f"The config of {name} is not that of a usual {family} model ({error}).") from None


def backbone_of(config: _Config) -> _Config:
    """A detector's. The published ones name a ResNet of timm's, in either of two places."""
    inner = config.get("backbone_config") or {
        "model_type": "timm_backbone",
        "backbone": config.get("backbone"),
    }
    if inner["model_type"] == "resnet":
        return inner
    if (name := inner.get("backbone") or "resnet50") not in TIMM_RESNETS or config.get("dilation"):
        raise ValueError("its backbone is no plain ResNet")
    return TIMM_RESNETS[name] | {"model_type": "resnet", "embedding_size": 64}


def light_head(width: int, patch: int, levels: int = 4) -> Stage:
    """UPerNet, with few channels."""
    own = LIGHT_HEAD_WIDTH
    weights = levels * width * own + 9 * own * (width + own) + 9 * own * own * (2 * levels - 1)
    return Stage(weights, weights / patch**2, (levels * width + 30 * own) / patch**2, 0)


def _resnet(config: _Config) -> tuple[list[Stage], int, int]:
    width = config.get("embedding_size", 64)
    stages, area = [Stage(147 * width, 147 * width / 4, 3 * width / 4, width / 16)], 16
    for number, (wide, depth) in enumerate(zip(config["hidden_sizes"], config["depths"], strict=True)):
        area *= 4 if number or config.get("downsample_in_first_stage") else 1
        inner, is_basic = wide // 4, config.get("layer_type") == "basic"
        inputs = width + (depth - 1) * wide
        weights = (
            9 * wide * (inputs + depth * wide) if is_basic else inner * (inputs + depth * (9 * inner + wide))
        )
        weights += width * wide * (number > 0 or width != wide)
        stages.append(
            Stage(weights, weights / area, depth * wide * (4 if is_basic else 3.5) / area, wide / area)
        )
        width = wide
    return [*stages, Stage(0, 0, 0, 0)], width, 32


def _layer(width: int, wide: int, area: float, gated: bool = False) -> Stage:
    weights = 4 * width * width + (2 + gated) * width * wide
    return Stage(weights, weights / area, (10 * width + 2 * wide) / area, width / area, 2 * width / area**2)


def _transformer(config: _Config) -> tuple[list[Stage], int, int]:
    width, patch = config["hidden_size"], config["patch_size"]
    wide, gated = (
        config.get("intermediate_size") or config.get("mlp_ratio", 4) * width,
        config.get("use_swiglu_ffn"),
    )
    places = (config.get("image_size", 224) // patch) ** 2
    stem = Stage((3 * patch**2 + places) * width, 3 * width, 3, width / patch**2)
    layer = _layer(width, 2 * wide // 3 if gated else wide, patch**2, bool(gated))
    return [stem, *[layer] * config["num_hidden_layers"], Stage(0, 0, 0, 0)], width, math.lcm(patch, 4)


def _upernet(config: _Config) -> tuple[list[Stage], int, int]:
    if (inner := config["backbone_config"])["model_type"] != "dinov2":
        raise ValueError("its backbone is not DINOv2")
    stages, width, step = _transformer(inner)
    return [*stages[:-1], light_head(width, inner["patch_size"])], width, step


def _detector(config: _Config) -> tuple[list[Stage], int, int]:
    stages, channels, step = _resnet(backbone_of(config))
    width = config.get("d_model", 256)
    layer, layers = (
        _layer(width, config.get("encoder_ffn_dim", 2048), step**2),
        config.get("encoder_layers", 6),
    )
    decoder = config.get("decoder_layers", 6) * (layer.weights + 4 * width * width)
    weights = channels * width + layers * layer.weights + decoder
    # At the usual size, the decoder's hundred queries cost about half of what the encoder does.
    products, kept = 1.5 * layers * layer.products + channels * width / step**2, 1.5 * layers * layer.kept
    return [*stages[:-1], Stage(weights, products, kept, 0, layers * layer.pairs)], width, step


def _segformer(config: _Config) -> tuple[list[Stage], int, int]:
    stages, widths, head = [Stage(0, 0, 0, 0)], config["hidden_sizes"], config.get("decoder_hidden_size", 256)
    for number, (width, depth) in enumerate(zip(widths, config["depths"], strict=True)):
        area, ratio = 16 * 4**number, 8 >> number
        layer = _layer(width, 4 * width, area)
        merging = (9 * widths[number - 1] if number else 147) * width
        weights = depth * (layer.weights + (ratio > 1) * (ratio * width) ** 2) + merging
        products, pairs = depth * layer.products + merging / area, depth * layer.pairs / max(ratio, 1) ** 2
        stages.append(Stage(weights, products, 2 * depth * layer.kept, layer.output, pairs))
    fusing = len(widths) * head * head
    return [*stages, Stage(fusing + sum(widths) * head, fusing / 16, 12 * head / 16, 0)], widths[-1], 32


_READERS: dict[str, Callable[[_Config], tuple[list[Stage], int, int]]] = {
    "resnet": _resnet,
    "vit": _transformer,
    "dinov2": _transformer,
    "upernet": _upernet,
    "segformer": _segformer,
    **dict.fromkeys(DETECTORS, _detector),
}
_NO_TEXT: dict[str, Any] = {
    **dict.fromkeys(("causal", "gated", "slow_gelu", "tied", "drops_attention"), False),
    **dict.fromkeys(("heads", "key_heads", "head_size", "experts", "active_experts"), 1),
    **dict.fromkeys(("vocabulary", "word_width", "position_rows", "max_length"), 0),
}
