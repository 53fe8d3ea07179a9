"""Loads a model into PyTorch."""

from functools import partial
from pathlib import Path

from tunery.actions.loading import load
from tunery.engine import hardware
from tunery.engine.fast.path import FastPath
from tunery.engine.source import open_source
from tunery.engine.weights import copy_from_files
from tunery.serving.chat import torch_loading
from tunery.serving.model import Model, Part
from tunery.serving.opening import Opening, memory_of
from tunery.storage.model_info import ModelInfo
from tunery.tasks.codec import codec_of

_WORKING_SHARE = 1.1


def open_model(opening: Opening, folder: Path, info: ModelInfo | None) -> Model:
    spec = opening.spec
    if info and info.export:
        return torch_loading.open_gguf(opening, folder, info)
    if codec_of(spec.task or "").writes:
        return torch_loading.open_writer(opening)
    device = hardware.choose_device(spec.device).type
    parameters = open_source(spec.model or "").architecture.parameters
    opening.reserve(Part(object(), int(_WORKING_SHARE * 4 * parameters), memory_of(device)))
    loaded = load(spec, opening.warm_up_data(), opening.context, labelled=False)
    copy_from_files(loaded.model.network)
    runner = loaded.runner
    compute = partial(runner.path.infer, most_tokens=1 << 30)  # The batcher has cut it to size.
    pads = not isinstance(runner.path, FastPath)
    return opening.reader(
        runner.codec, runner.runtime, device, compute, rows=opening.settings.max_batch, pads=pads
    )
