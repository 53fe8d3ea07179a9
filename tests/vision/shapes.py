"""Coloured boxes on noise, and tiny models that can learn them."""

import json

import numpy as np
import torch
import transformers

from tunery.data.images.masks import IGNORED, mask_of
from tunery.data.images.pictures import picture_of_pixels
from tunery.data.writing import write_records

CLASSES, BOXES, MASKS = TASKS = ("image-classification", "object-detection", "semantic-segmentation")
COLOURS = {"blue": (20, 20, 230), "green": (20, 230, 20), "red": (230, 20, 20)}
USUAL_FAMILY = {CLASSES: "resnet", BOXES: "detr", MASKS: "dinov2"}
EVERY_FAMILY = [
    *((CLASSES, family) for family in ("resnet", "bottleneck", "vit", "dinov2")),
    *((BOXES, family) for family in ("detr", "conditional_detr", "table-transformer")),
    *((MASKS, family) for family in ("dinov2", "segformer")),
]

_RESNET = {
    "embedding_size": 16,
    "hidden_sizes": [16, 24, 32, 32],
    "depths": [1, 2, 1, 1],
    "layer_type": "basic",
}
_BOTTLENECK = {"embedding_size": 16, "hidden_sizes": [64, 64, 96, 128], "depths": [1, 2, 1, 1]}
_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8}
_DETECTOR = {
    **{
        f"{half}_{size}": value
        for half in ("encoder", "decoder")
        for size, value in (("layers", 1), ("ffn_dim", 32))
    },
    "d_model": 32,
    "num_queries": 6,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "dropout": 0.0,
    "backbone_config": {"model_type": "resnet", **_RESNET, "out_indices": [4]},
}
_CONFIGS = {
    "resnet": ("resnet", _RESNET, "AutoModelForImageClassification"),
    "bottleneck": ("resnet", _BOTTLENECK, "AutoModelForImageClassification"),
    "vit": ("vit", _TRANSFORMER | {"intermediate_size": 64, "image_size": 64}, "AutoModel"),
    "dinov2": ("dinov2", _TRANSFORMER | {"image_size": 48}, "AutoModel"),
    **{
        family: (family, _DETECTOR, "AutoModelForObjectDetection")
        for family in ("detr", "conditional_detr", "table-transformer")
    },
    "segformer": (
        "segformer",
        {
            "hidden_sizes": [8, 16, 20, 32],
            "depths": [1] * 4,
            "decoder_hidden_size": 16,
            "drop_path_rate": 0.0,
        },
        "AutoModelForImageClassification",
    ),
}


def save_model(folder, family):
    kind, sizes, maker = _CONFIGS[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(sizes)))
    getattr(transformers, maker).from_config(config).save_pretrained(folder)
    return folder


def records(task, count=24, seed=0):
    draws = np.random.default_rng(seed)
    return [
        _record(task, list(COLOURS)[number % 3], draws, f"{seed}-{number}.png") for number in range(count)
    ]


def saved(folder, task, count=24, seed=0):
    write_records(path := folder / f"{task}-{count}-{seed}.jsonl", records(task, count, seed))
    return path


def _record(task, colour, draws, name):
    """Of several sizes, none of them square."""
    width, height = draws.integers(70, 90), draws.integers(50, 64)
    pixels = draws.integers(100, 140, (height, width, 3), np.uint8)
    left, top = int(draws.integers(0, width // 2)), int(draws.integers(4, height // 2))
    right, bottom = left + int(width // 2), top + int(height // 2)
    pixels[top:bottom, left:right] = COLOURS[colour]
    record = {"image": picture_of_pixels(pixels, name)}
    if task == CLASSES:
        return record | {"label": colour}
    if task == BOXES:
        return record | {"objects": [{"label": colour, "box": [left, top, right, bottom]}]}
    classes = np.zeros((height, width), np.int16)
    classes[top:bottom, left:right], classes[: draws.integers(1, 5)] = 1, IGNORED
    return record | {"mask": mask_of(classes, ["ground", colour], name)}
