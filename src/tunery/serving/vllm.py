"""Hands a chat model that needs several GPUs, and its adapters, to vLLM."""

import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunery.presets import hub
from tunery.presets.architecture import Architecture
from tunery.presets.catalogue import Preset, preset_for
from tunery.presets.facts import facts_of
from tunery.presets.models import locate
from tunery.serving.errors import log
from tunery.serving.gpus import visible_gpus
from tunery.serving.places import Source
from tunery.serving.settings import Settings
from tunery.specs.errors import InputError
from tunery.specs.registry import CHAT, LANGUAGE_MODELING, model_task
from tunery.specs.results import ModelFacts
from tunery.storage import model_files
from tunery.storage.confinement import is_confined
from tunery.storage.model_info import read_info

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# By a mark in the chat template.
_TOOL_PARSERS = {"<tool_call>": "hermes", "[TOOL_CALLS]": "mistral", "<|start_header_id|>": "llama3_json"}


@dataclass(frozen=True)
class _Named:
    name: str
    model: str
    base: str
    adapter: dict[str, Any] | None
    preset: Preset | None


def hand_over_if_need_be(sources: Sequence[Source], settings: Settings) -> None:
    """vLLM then takes this process's place."""
    if settings.engine == "tunery" or (settings.engine == "auto" and not _is_worth_a_look(sources, settings)):
        return
    models = [_named(source) for source in sources]
    facts = _facts_of(models[0])
    if settings.engine == "auto" and not (
        facts and facts.runtime["serves_across_devices"] and facts.runtime["world_size"] > 1
    ):
        return
    words = command(models, facts, settings)
    if (program := shutil.which("vllm")) is None:
        raise InputError(
            f"{models[0].name} is to be served by vLLM, which is not on the PATH. Install it, or use "
            f"--engine tunery on one device. The command would be: {shlex.join(words)}"
        )
    settings.publish(f"{settings.host}:{settings.port}")
    log.info("Handing over to vLLM: %s", shlex.join(words))
    variables = {"VLLM_NO_USAGE_STATS": "1"} | ({"VLLM_API_KEY": settings.key} if settings.key else {})
    os.execve(program, words, os.environ | variables)


def command_for(model: str, settings: Settings) -> list[str]:
    """To run where tunery is not installed. `model` is [NAME=]MODEL."""
    named = _named(Source(model))
    return command([named], _facts_of(named), settings)


def command(models: Sequence[_Named], facts: ModelFacts | None, settings: Settings) -> list[str]:
    first, adapters = models[0], [one for one in models if one.adapter]
    if facts is None or len({one.base for one in models}) > 1 or len(models) - len(adapters) > 1:
        raise InputError(
            "vLLM serves one chat model and any of its LoRA adapters, and no export. Serve the others from "
            "another process."
        )
    if not settings.port:
        raise InputError("vLLM needs a port of your choosing. Give --port.")
    runtime, whole = facts.runtime, next((one.name for one in models if not one.adapter), "base")
    # A cluster has fitted the preset's world size to its own nodes.
    nodes, each = (
        int(os.environ.get(f"PET_{name.upper()}") or runtime["torchrun"][name])
        for name in ("nnodes", "nproc_per_node")
    )
    flags: dict[str, Any] = {
        "served-model-name": whole,
        "host": settings.host,
        "port": settings.port,
        "revision": (first.adapter or {}).get("revision") or facts.revision,
        "tensor-parallel-size": each,
        "pipeline-parallel-size": nodes,
        "max-model-len": settings.max_length,
    }
    if nodes > 1:
        if not settings.leader:
            raise InputError(
                f"{first.name} runs on {nodes} nodes. On each, give --leader and its own --node-rank."
            )
        flags |= {"nnodes": nodes, "node-rank": settings.node_rank, "master-addr": settings.leader}
        flags |= {"master-port": runtime["rendezvous"]["port"], "headless": settings.node_rank > 0}
    if adapters:
        rank = max(int((one.adapter or {})["r"]) for one in adapters)
        flags |= {"enable-lora": True, "max-loras": min(len(adapters), 8)}
        flags["max-lora-rank"] = next((most for most in _RANKS if most >= rank), rank)
    flags |= _template_flags(models) | runtime["parameters"]
    words = ["vllm", "serve", first.base]
    for name, value in flags.items():
        if value is True or value == "":
            words.append(f"--{name}")
        elif value is not None and value is not False:
            words += [f"--{name}", str(value)]
    return [*words, "--lora-modules", *(f"{one.name}={one.model}" for one in adapters)] if adapters else words


def _is_worth_a_look(sources: Sequence[Source], settings: Settings) -> bool:
    """A server chooses the engine of its replicas itself, and vLLM has none of its guards."""
    if is_confined() or settings.device or any(source.is_repository for source in sources):
        return False
    return bool(settings.leader) or len(visible_gpus()) > 1


def _named(source: Source) -> _Named:
    if source.is_repository:
        raise InputError(f"vLLM serves no repository. Name the models in {source.address} one by one.")
    given = max(source.scan(), key=lambda place: place.version).fetch()
    model = locate(given)
    if not Path(model).is_dir() or (base := model_files.base_of_adapter(Path(model))) is None:
        return _Named(source.name, model, model, None, preset_for(given))
    if (info := read_info(model)) and info.is_four_bit:
        raise InputError(
            f"{source.name} is a QLoRA adapter, and vLLM would not round its base as training did. Merge it "
            "with `tunery export --format hf`, or use --engine tunery."
        )
    base = locate(str(Path(model, base)) if base == model_files.BUNDLED_BASE else base)
    return _Named(
        source.name, model, base, hub.read_json(model, "adapter_config.json", None), preset_for(base)
    )


def _facts_of(named: _Named) -> ModelFacts | None:
    """None unless it is a model that writes, and that vLLM can read."""
    info, preset = read_info(named.model), named.preset
    if info and (info.export or model_task(info.task) not in (CHAT, LANGUAGE_MODELING)):
        return None
    if preset is None:  # A fully tuned model is laid out as its parent is, but has no revision.
        parent = preset_for(info.parent) if info else None
        preset = Preset(
            name="model", repository=named.base, **({"runtime": parent.runtime} if parent else {})
        )
    config = preset.config or hub.read_json(named.base, "config.json", preset.revision) or {}
    model = Architecture.of(config, named.base)
    return facts_of(preset, model) if model.causal else None


def _template_flags(models: Sequence[_Named]) -> dict[str, Any]:
    """vLLM has one template for all its models, and it must be the one that they were trained with."""
    files = [file for one in models if (file := Path(one.model, "chat_template.jinja")).is_file()]
    if len(texts := {file.read_text(encoding="utf-8") for file in files}) > 1:
        raise InputError("These models have different chat templates, and vLLM takes one. Serve them apart.")
    parser = next((name for text in texts for mark, name in _TOOL_PARSERS.items() if mark in text), None)
    return {
        "chat-template": files[0] if files else None,
        "enable-auto-tool-choice": bool(parser),
        "tool-call-parser": parser,
    }
