"""Loads a chat model into PyTorch. Adapters of one base share it, and its engine."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tunery.actions.inference import no_head
from tunery.engine import hardware, lora
from tunery.engine.source import ModelSource, open_source
from tunery.engine.weights import copy_from_files
from tunery.presets.architecture import Architecture
from tunery.presets.hub import explained
from tunery.runtimes import gguf_in_torch
from tunery.runtimes.opening import codec_of_export
from tunery.serving.chat import adapters
from tunery.serving.chat.engine import Engine, Room
from tunery.serving.chat.torch_decoders import PackedDecoder, PlainDecoder
from tunery.serving.chat.writer import Writer, room_for
from tunery.serving.model import Part
from tunery.serving.opening import Opening, memory_of
from tunery.specs import parsing
from tunery.specs.errors import InputError
from tunery.specs.registry import CHAT
from tunery.storage.extras import require_export_extra
from tunery.storage.model_info import ModelInfo, model_identity
from tunery.tasks.assembly import Task, checked_length
from tunery.tasks.chat import templates
from tunery.tasks.codec import TextModel

_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1, torch.float16: 0.02}


def open_writer(opening: Opening) -> Writer:
    spec, task = opening.spec, Task(opening.spec.task or "")
    source, device = open_source(spec.model or "", opening.context.warn), hardware.choose_device(spec.device)
    dtype = hardware.DTYPES[hardware.fastest_precision(device)]
    adapter = _shareable_adapter(source)
    key = object() if source.adapter and not adapter else _identity_of_base(source, device)
    engine = opening.engines.get(key)
    length = checked_length(source, spec.max_length, source.max_length)
    room, base, length = _room(opening, key, source.architecture, device, dtype, length)
    size = sum(down.numel() + up.numel() for down, up in adapter.layers.values()) if adapter else 0
    # Twice, because the adapters of a step are joined in a copy.
    opening.reserve(base, Part(object(), 2 * size * dtype.itemsize, base.memory))
    if engine is None:
        network = _network(task, replace(source, adapter=None) if adapter else source, device, dtype)
        engine = opening.engines[key] = _engine(opening, network, room)
    decoder: Any = engine.decoder
    if adapter and isinstance(decoder, PackedDecoder):
        with explained(source.name):
            adapter = decoder.router.attach(decoder.network, adapter)
    elif adapter:
        raise InputError(f"{source.name} cannot share its base here. Merge it: tunery export --format hf.")
    stops = task.codec.adapt_tokenizer(source.tokenizer, spec, [])
    if task.name == CHAT:
        templates.always_add_tools(source.tokenizer)
    stops = [one for one in (*stops, *_saved_stops(source, decoder.network)) if one < len(source.tokenizer)]
    model = TextModel.of(source.tokenizer, [], length, causal=True, config=source.config, stop_ids=stops)
    return Writer(opening, task.codec(model, spec), "PyTorch", device.type, engine, adapter)


def open_gguf(opening: Opening, folder: Path, info: ModelInfo) -> Writer:
    assert info.export
    require_export_extra("GGUF", "gguf")
    file, device = folder / info.export.file, hardware.choose_device(opening.spec.device)
    with explained(str(folder)):
        model = Architecture.of(transformers.AutoConfig.from_pretrained(folder).to_dict(), str(folder), True)
        room, part, length = _room(opening, object(), model, device, torch.float32, info.export.most_tokens)
        opening.reserve(part)
        codec = codec_of_export(folder, info, parsing.changed(opening.spec, {"max_length": length}))
        network = gguf_in_torch.load(file, codec).objective.network.to(device)
    opening.context.warn("Its weights run in PyTorch, in fp32. llama.cpp or Ollama runs a GGUF file faster.")
    return Writer(opening, codec, "PyTorch", device.type, _engine(opening, network, room))


def _room(
    opening: Opening,
    key: Hashable,
    model: Architecture,
    device: torch.device,
    dtype: torch.dtype,
    length: int,
) -> tuple[Room, Part, int]:
    weights = Part(key, model.parameters * dtype.itemsize, memory_of(device.type))
    return room_for(opening, weights, 2 * model.layers * model.key_width * dtype.itemsize, length)


def _shareable_adapter(source: ModelSource) -> adapters.Adapter | None:
    file = Path(source.name, adapters.FILE)
    if source.is_four_bit or not (source.adapter and PackedDecoder.suits(source.config) and file.is_file()):
        return None
    with explained(source.name):
        return adapters.Adapter.read(file, source.adapter)


def _identity_of_base(source: ModelSource, device: torch.device) -> Hashable:
    revision = getattr(source.config, "_commit_hash", None) or source.revision
    return model_identity(source.base), revision, source.config.to_json_string(), str(device)


def _network(task: Task, source: ModelSource, device: torch.device, dtype: torch.dtype) -> Any:
    model = task.load(source, torch.float32 if source.adapter else dtype, trainable=False)
    if model.untrained:
        raise no_head(source.name, task.name)
    if source.adapter:
        lora.merge(model, dtype)
    copy_from_files(network := model.network.requires_grad_(False).eval().to(device))
    return network


def _saved_stops(source: ModelSource, network: Any) -> list[int]:
    """An adapter, or a copy of the base, may have other ones than the model that was loaded first."""
    has_own = Path(source.name, "generation_config.json").is_file()
    with explained(source.name):
        settings = (
            transformers.GenerationConfig.from_pretrained(source.name)
            if has_own
            else network.generation_config
        )
    stops = settings.eos_token_id
    return stops if isinstance(stops, list) else [] if stops is None else [stops]


@dataclass(eq=False)
class _Probe:
    """As much of a reply as a decoder reads."""

    ids: list[int]
    read: int = 0
    adapter: None = None


def _engine(opening: Opening, network: Any, room: Room) -> Engine:
    """Replies share a step only after that has given the plain model's logits."""
    plain = PlainDecoder(network)
    expected, problem = _probe(plain), f"does not know {network.config.model_type} models like this one"
    if PackedDecoder.suits(network.config):
        packed = PackedDecoder(network, room.cache_tokens)
        try:
            difference = np.linalg.norm(_probe(packed) - expected) / np.linalg.norm(expected)
        except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
            problem = f"failed on this model ({type(error).__name__}: {error})"
        else:
            if difference <= _TOLERANCE[network.dtype]:
                return Engine(packed, room)
            problem = f"differs from the plain model (by {difference:.2g}, relative)"
    opening.context.warn(f"The fast path {problem}, so replies take turns. That is only slower.")
    return Engine(plain, room)


def _probe(decoder: PackedDecoder | PlainDecoder) -> Any:
    """The logits after a prompt, and after one token more."""
    reply: Any = _Probe(list(range(10, 22)))
    first = decoder.step({reply: reply.ids[:-1]})[reply]
    reply.read = len(reply.ids) - 1
    second = decoder.step({reply: reply.ids[-1:]})[reply]
    decoder.forget(reply)
    return np.stack([first, second])
