"""The shape of a model of any kind, and which kinds do which tasks."""

from collections.abc import Mapping
from typing import Any

from tunery.presets.architecture import FAST_PATH_FAMILIES, Architecture
from tunery.presets.image_models import IMAGE_FAMILIES, image_architecture, sees
from tunery.presets.seq2seq_models import SEQ2SEQ_FAMILIES, is_seq2seq, seq2seq_architecture

FAMILIES: dict[str, tuple[str, ...]] = {**IMAGE_FAMILIES, **SEQ2SEQ_FAMILIES}
"""Of the tasks that need certain families, which in turn do no other task."""


def architecture_of(config: Mapping[str, Any], name: str, causal: bool | None = None) -> Architecture:
    if sees(family := config.get("model_type")):
        return image_architecture(config, name)
    return seq2seq_architecture(config, name) if is_seq2seq(family) else Architecture.of(config, name, causal)


def special_tasks(family: str) -> list[str]:
    """None for an encoder or a decoder of text."""
    return [task for task, families in FAMILIES.items() if family in families]


def has_fast_path(model: Architecture) -> bool:
    return model.family in FAST_PATH_FAMILIES or bool(special_tasks(model.family))
