"""Loads an image model with the head that a task needs."""

import copy
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

from tunery.engine.images.stages import backbone_of
from tunery.engine.source import ModelSource
from tunery.presets import hub, image_models
from tunery.specs.errors import InputError, some
from tunery.storage.confinement import is_confined

_LEVELS = 4
_TIMM_NAMES = (
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)\.", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers."),
    (r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


def load(source: ModelSource, kind: str, labels: list[str], dtype: torch.dtype) -> tuple[Any, list[str]]:
    """Also the layers whose weights are new. Of a head, the rows of the labels that it had are kept."""
    maker, config = getattr(transformers, f"AutoModelFor{kind}"), copy.deepcopy(source.config)
    has_head = any(name.endswith(kind) for name in config.architectures or ())
    if kind == "SemanticSegmentation" and config.model_type == "dinov2":
        return _with_light_head(source, labels, dtype), ["decode_head"]
    if not has_head:
        _name_labels(config, labels)
    network, absent = _pretrained(maker, source, config, dtype)
    own = [str(config.id2label[number]) for number in range(config.num_labels)]
    if labels and labels != own:
        _relabel(network, own, labels)
        absent += [] if set(own) & set(labels) else [output_layer(network)[0]]
    return network, absent


def output_layer(network: Any) -> tuple[str, Any]:
    layers = dict(network.named_modules())
    names = ("class_labels_classifier", "decode_head.classifier", "classifier.1", "classifier")
    return next((name, layers[name]) for name in names if name in layers)


def _pretrained(maker: Any, source: ModelSource, config: Any, dtype: torch.dtype) -> tuple[Any, list[str]]:
    settings = {"config": config, "dtype": dtype, "output_loading_info": True, "use_kernels": False}
    with hub.explained(source.base):
        if getattr(getattr(config, "backbone_config", None), "model_type", "") == "timm_backbone":
            config.backbone_config = transformers.AutoConfig.for_model(
                **image_models.backbone_of(config.to_dict()), out_indices=[_LEVELS]
            )
            own_class = maker._model_mapping[type(config)]
            network, report = own_class.from_pretrained(None, state_dict=_without_timm(source), **settings)
            network.config.name_or_path = source.base
        else:
            network, report = maker.from_pretrained(
                source.base,
                revision=source.revision,
                trust_remote_code=False,
                use_safetensors=is_confined() or None,
                ignore_mismatched_sizes=True,
                **settings,
            )
    absent = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
    tensors = network.state_dict(keep_vars=True)
    needed = {id(one) for one in backbone_of(network).state_dict(keep_vars=True).values()}
    if lost := sorted(name for name in absent if id(tensors.get(name)) in needed and "batches" not in name):
        raise InputError(
            f"The weights of {source.base} do not match its config.json: {some(lost, 2)} "
            "are missing or have another shape. Restore the model from a copy."
        )
    return network, sorted({name.rpartition(".")[0] for name in absent if "batches" not in name})


def _without_timm(source: ModelSource) -> dict[str, Tensor]:
    """timm needs torchvision. Its ResNets are transformers' own, under other names."""
    file: Path | None = hub.find_file(source.base, "model.safetensors", source.revision)
    if file is None:
        raise InputError(f"{source.base} has no model.safetensors. Convert it with `tunery models import`.")
    renamed = {}
    for name, values in load_file(file).items():
        if found := re.fullmatch(r"(model\.backbone\.(?:conv_encoder\.)?model\.)(.*)", name):
            inner = found[2]
            for pattern, replacement in _TIMM_NAMES:
                inner = re.sub(pattern, replacement, inner)
            name = found[1] + inner
        renamed[name] = values
    return renamed


def _with_light_head(source: ModelSource, labels: list[str], dtype: torch.dtype) -> Any:
    """transformers has no such class for DINOv2, but its UPerNet takes any backbone."""
    body, _ = _pretrained(transformers.AutoModel, source, copy.deepcopy(source.config), dtype)
    depth = body.config.num_hidden_layers
    levels = sorted({max(depth * number // _LEVELS, 1) for number in range(1, _LEVELS + 1)})
    inner = type(body.config)(**body.config.to_dict() | {"out_features": None, "out_indices": levels})
    # Pooling to other grids cannot be written in ONNX, unless they divide the input.
    config = transformers.UperNetConfig(
        backbone_config=inner,
        hidden_size=image_models.LIGHT_HEAD_WIDTH,
        pool_scales=[1],
        use_auxiliary_head=False,
    )
    _name_labels(config, labels)
    network = transformers.AutoModelForSemanticSegmentation.from_config(config, dtype=dtype).eval()
    network.backbone.load_state_dict(body.state_dict())
    return network


def _relabel(network: Any, own: list[str], labels: list[str]) -> None:
    """A detector keeps its row for no object. A new label starts near the mean of the old ones, but not at
    it: while rows are equal, nothing tells the layers below to set their classes apart."""
    _, layer = output_layer(network)
    for name, old in list(layer.named_parameters()):
        spread, mean = torch.std_mean(old.data[: len(own)], 0, correction=0)
        noise = spread * (name == "weight" and layer is getattr(network, "class_labels_classifier", None))
        rows = [
            old.data[own.index(one)] if one in own else mean + noise * torch.randn_like(mean)
            for one in labels
        ]
        setattr(layer, name, nn.Parameter(torch.stack([*rows, *old.data[len(own) :]])))
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(layer.weight))
    network.num_labels = len(labels)
    _name_labels(network.config, labels)


def _name_labels(config: Any, labels: list[str]) -> None:
    if labels:
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: number for number, label in enumerate(labels)}
