"""Makes the smaller model. It shares every weight that it does not change, and the original stays whole."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tunery.engine.images.stages import set_depth
from tunery.pruning.importance import Importance, Units
from tunery.pruning.structure import Shape, Structure, body_config, body_of

_SETTINGS_BY_LAYER = ("layer_types", "no_rope_layers")
_QUIET = 0.1


@torch.no_grad()
def cut(
    structure: Structure,
    importance: Importance,
    layers: Sequence[int],
    shape: Shape,
    damping: float | None = None,
) -> Any:
    """Keeps these layers, and in each the channels and heads that matter most. `damping` refits them."""
    family, whole = structure.family, structure.shape
    network = copy.deepcopy(structure.network, {id(one): one for one in structure.network.parameters()})
    stack = body_of(network).get_submodule(family.stack)
    body_of(network).set_submodule(family.stack, nn.ModuleList(stack[index] for index in layers))
    for place, index in enumerate(layers):
        layer = stack[index]
        for module in layer.modules():
            if hasattr(module, "layer_idx"):
                module.layer_idx = place
        if shape.channels < whole.channels:
            kept = _best(importance.channels[index].scores, shape.channels)
            for linear in map(layer.get_submodule, family.widening):
                starts = range(0, linear.out_features, whole.channels)
                _keep_outputs(linear, torch.cat([start + kept for start in starts]))
            _keep_inputs(layer.get_submodule(family.narrowing), kept, importance.channels[index], damping)
        if family.mixing and shape.heads < whole.heads:
            kept = _cut_heads(layer.self_attn, importance.heads[index].scores, structure, shape)
            _keep_inputs(layer.get_submodule(family.mixing), kept, importance.heads[index], damping)
    _describe(body_config(network.config), structure, layers, shape)
    return network


def _best(scores: Tensor, count: int) -> Tensor:
    """Along the last axis, in their own order."""
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count].sort().values


def _cut_heads(attention: Any, scores: Tensor, structure: Structure, shape: Shape) -> Tensor:
    """Gives the places in the attention's output that are left."""
    whole, size = structure.shape, structure.head_size
    by_group = scores.view(whole.groups, whole.heads_per_group)
    inside = _best(by_group, shape.heads_per_group)
    groups = _best(by_group.gather(1, inside).sum(1), shape.groups)
    heads = (groups[:, None] * whole.heads_per_group + inside[groups]).flatten()
    queries, keys = (
        (units[:, None] * size + torch.arange(size, device=scores.device)).flatten()
        for units in (heads, groups)
    )
    if hasattr(attention, "qkv_proj"):
        starts = (whole.heads * size, (whole.heads + whole.groups) * size)
        _keep_outputs(attention.qkv_proj, torch.cat([queries, *(start + keys for start in starts)]))
        attention.num_key_value_heads = shape.groups
    else:
        for linear, rows in ((attention.q_proj, queries), (attention.k_proj, keys), (attention.v_proj, keys)):
            _keep_outputs(linear, rows)
    attention.num_key_value_groups = shape.heads_per_group
    return queries


def _keep_outputs(linear: Any, kept: Tensor) -> None:
    for name, weight in list(linear.named_parameters()):
        setattr(linear, name, nn.Parameter(weight[kept], requires_grad=False))
    linear.out_features = len(kept)


def _keep_inputs(linear: Any, kept: Tensor, units: Units, damping: float | None) -> None:
    """The inputs that stay take over what they can predict of the others, by ridge regression."""
    weight = linear.weight[:, kept]
    if damping is not None and units.moments is not None:
        removed = linear.weight.float().index_fill(1, kept, 0)
        moments = units.moments[kept][:, kept]
        # Each is damped by its own size, as a few are far above the rest; a quiet one, by the usual size.
        sizes = moments.diagonal()
        sizes.add_(damping * (sizes + _QUIET * sizes.median()) + 1e-12)
        weight = weight + torch.linalg.solve(moments, units.moments[kept] @ removed.T).T.to(weight.dtype)
    linear.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    linear.in_features = len(kept)


def _describe(config: Any, structure: Structure, layers: Sequence[int], shape: Shape) -> None:
    for name in _SETTINGS_BY_LAYER:
        if values := getattr(config, name, None):
            setattr(config, name, [values[index] for index in layers])
    set_depth(config, len(layers))
    if config.model_type == "dinov2":
        config.mlp_ratio = shape.channels // config.hidden_size
    else:
        name = "hidden_dim" if config.model_type == "distilbert" else "intermediate_size"
        setattr(config, name, shape.channels)
    if shape.heads < structure.shape.heads:
        config.head_dim = structure.head_size
        config.num_attention_heads, config.num_key_value_heads = shape.heads, shape.groups
