"""Where each family keeps the parts that can be removed, and how large they are."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from tunery.presets.image_models import DETECTORS
from tunery.specs.errors import InputError


class CannotPrune(InputError):
    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"{reason} {remedy}")
        self.reason = reason


@dataclass(frozen=True)
class Family:
    """Names of modules: the stack below the model's body, and all others below one layer."""

    stack: str
    widening: tuple[str, ...]
    """Their outputs are the channels. A fused layer has each channel several times."""
    narrowing: str
    mixing: str | None = None
    """Reads the heads' outputs. An encoder's config ties its heads to its width, so they all stay."""
    keeps_first_layer: bool = False


_BERT = Family("encoder.layer", ("intermediate.dense",), "output.dense")
_LLAMA = Family("layers", ("mlp.gate_proj", "mlp.up_proj"), "mlp.down_proj", "self_attn.o_proj")
FAMILIES = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra"), _BERT),
    "vit": Family("layers", ("mlp.fc1",), "mlp.fc2"),
    **dict.fromkeys(("dinov2", "upernet"), Family("encoder.layer", ("mlp.fc1",), "mlp.fc2")),
    "distilbert": Family("transformer.layer", ("ffn.lin1",), "ffn.lin2"),
    "modernbert": Family("layers", ("mlp.Wi",), "mlp.Wo", keeps_first_layer=True),  # It alone has no norm.
    **dict.fromkeys(("llama", "smollm3", "qwen2", "qwen3", "mistral"), _LLAMA),
    "phi": Family("layers", ("mlp.fc1",), "mlp.fc2", "self_attn.dense"),
    "phi3": Family("layers", ("mlp.gate_up_proj",), "mlp.down_proj", "self_attn.o_proj"),
}


@dataclass(frozen=True)
class Shape:
    """Every layer has the same sizes, because that is all that a config can say."""

    layers: int
    channels: int
    groups: int
    """Of heads that share their keys and values."""
    heads_per_group: int

    @property
    def heads(self) -> int:
        return self.groups * self.heads_per_group


def body_of(network: Any) -> Any:
    return network.backbone if network.config.model_type == "upernet" else network.base_model


def body_config(config: Any) -> Any:
    return config.backbone_config if config.model_type == "upernet" else config


def family_of(config: Any, name: str) -> Family:
    if config.model_type not in FAMILIES or getattr(body_config(config), "use_swiglu_ffn", False):
        raise CannotPrune(
            f"{name} is a {config.model_type} model, which tunery cannot prune.",
            f"It prunes {', '.join((*FAMILIES, 'resnet', *DETECTORS))}. "
            "Any model can be a --teacher in `tunery retrain`.",
        )
    return FAMILIES[config.model_type]


class Structure:
    def __init__(self, network: Any, name: str) -> None:
        config = self.config = body_config(network.config)
        self.network, self.family = network, family_of(network.config, name)
        self.layers: nn.ModuleList = body_of(network).get_submodule(self.family.stack)
        self.keeps_depth = config is not network.config
        """Its head reads several of the layers, by their numbers."""
        first = self.layers[0]
        groups = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        narrowing: Any = first.get_submodule(self.family.narrowing)
        self.shape = Shape(
            len(self.layers), narrowing.in_features, groups, config.num_attention_heads // groups
        )
        self.head_size = first.self_attn.head_dim if self.family.mixing else 0

        widening = sum(parameters_of(first.get_submodule(one)) for one in self.family.widening)
        self._per_channel = widening // self.shape.channels + narrowing.out_features
        self._per_layer = parameters_of(self.layers[-1])
        self._outside = parameters_of(network) - self.shape.layers * self._per_layer
        projection = getattr(first.self_attn, "q_proj", None) if self.family.mixing else None
        self._row = config.hidden_size + (getattr(projection, "bias", None) is not None)

    def layer_parameters(self, shape: Shape) -> int:
        whole, width = self.shape, self.config.hidden_size
        return (
            self._per_layer
            - (whole.channels - shape.channels) * self._per_channel
            - (whole.heads - shape.heads) * self.head_size * (self._row + width)
            - (whole.groups - shape.groups) * self.head_size * 2 * self._row
        )

    def work(self, shape: Shape) -> int:
        """The weights that each token passes through."""
        return shape.layers * self.layer_parameters(shape)

    def parameters(self, shape: Shape) -> int:
        return self._outside + self.work(shape)

    def head_layouts(self) -> list[tuple[int, int]]:
        """The groups and heads in each that a config accepts, from the most heads down."""
        whole = (self.shape.groups, self.shape.heads_per_group)
        fewer = [
            (groups, each)
            for groups in range(1, whole[0] + 1)
            for each in range(1, whole[1] + 1)
            if (groups, each) != whole and self.config.hidden_size % (groups * each) == 0
        ]
        fewer.sort(key=lambda layout: (-layout[0] * layout[1], -layout[0]))
        # Phi sizes these norms by the number of heads, whatever the config says of a head's size.
        is_fixed = not self.family.mixing or getattr(self.network.config, "qk_layernorm", False)
        return [whole] if is_fixed else [whole, *fewer]


def parameters_of(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
