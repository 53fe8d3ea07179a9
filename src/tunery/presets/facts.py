"""All that is known of a model: what its preset says, and what follows from its architecture."""

import math
from importlib.metadata import version
from typing import Any

from tunery.presets import image_recipes, image_use, recipes, seq2seq_use
from tunery.presets.any_model import has_fast_path, special_tasks
from tunery.presets.architecture import FAST_PATH_FAMILIES, Architecture
from tunery.presets.catalogue import Preset, Runtime
from tunery.presets.image_models import PIXELS_IN_A_TOKEN, ImageArchitecture, sees
from tunery.presets.memory_use import checkpoint_bytes, inference_bytes, training_bytes
from tunery.presets.seq2seq_models import is_seq2seq
from tunery.presets.workload import Run, Workload
from tunery.specs import parsing
from tunery.specs.images import LARGEST_SIDE, ImageOptions
from tunery.specs.inference import GenerateOptions
from tunery.specs.registry import CHAT, TASKS
from tunery.specs.results import ModelFacts

_LARGE_GPU_BYTES = 76e9  # what is usable of an 80 GB card
_SERVED_TOKENS = 8192
_DOWNLOAD_BYTES_PER_SECOND = 25e6


def facts_of(preset: Preset, model: Architecture) -> ModelFacts:
    served, gpus = inference_bytes(model, _SERVED_TOKENS), _gpus_to_serve(model)
    methods = [method for method in preset.methods if method == "full" or not sees(model.family)]
    runs = {method: _usual_run(model, method) for method in methods}
    generation = {f"generate.{key}": value for key, value in parsing.flatten(GenerateOptions()).items()}
    return ModelFacts(
        name=preset.name,
        repository=preset.repository,
        revision=preset.revision,
        family=model.family,
        licence=preset.licence,
        gated=preset.gated,
        multilingual=preset.multilingual,
        parameters=model.parameters,
        max_length=model.max_length,
        tasks=preset.tasks or _tasks_of(model),
        methods=list(methods),
        fast_path=has_fast_path(model),
        tuning_defaults={method: _defaults(model, method, preset.tuning.get(method, {})) for method in runs},
        inference_defaults=generation | preset.inference if model.causal else {"precision": "fp32"},
        disk_bytes=model.stored_bytes,
        tuning_disk_bytes={method: disk_bytes(run, kept_checkpoints=2) for method, run in runs.items()},
        inference_gpus=gpus,
        inference_memory_bytes=served,
        tuning_memory_bytes={method: training_bytes(run) for method, run in runs.items()},
        runtime=_runtime(preset.runtime, model),
    )


def disk_bytes(run: Run, kept_checkpoints: int) -> int:
    """The download and the finished model; and the kept checkpoints, the best, and one being written."""
    model, optimizer = checkpoint_bytes(run)
    temporary = (
        image_use.temporary_bytes(run) if run.sees else seq2seq_use.temporary_bytes(run) if run.seq2seq else 0
    )
    return temporary + run.model.stored_bytes + model + (max(kept_checkpoints, 1) + 2) * (model + optimizer)


def _tasks_of(model: Architecture) -> list[str]:
    if special := special_tasks(model.family):
        return special
    reading = (task for task in TASKS.built_in.values() if not (task.sees or task.seq2seq))
    return [task.name for task in reading if not task.predicts_tokens or task.writes == model.causal]


def _usual_run(model: Architecture, method: str) -> Run:
    """On one GPU in bf16, with 2,048 tokens at a time."""
    length, frozen = min(recipes.USUAL_LENGTH[CHAT], model.max_length), 0
    if isinstance(model, ImageArchitecture):
        task, largest = _tasks_of(model)[0], (LARGEST_SIDE, LARGEST_SIDE)
        length = (
            math.prod(image_recipes.size_for(task, model, "", largest, ImageOptions(), "cuda"))
            // PIXELS_IN_A_TOKEN
        )
        frozen = image_recipes.frozen_layers(task, model, recovers=False)
    length += getattr(model, "frames", 0)
    return Run(
        model=model,
        task=CHAT if model.causal else _tasks_of(model)[0],
        work=Workload(
            examples=10_000,
            tokens=length,
            keys=length,
            longest=length,
            read=length / 2 if is_seq2seq(model.family) else length,
        ),
        device="cuda",
        method=method,
        precision="bf16",
        fast=model.family in FAST_PATH_FAMILIES,
        batch_size=32,
        part_tokens=2048,
        frozen_layers=frozen,
    )


def _defaults(model: Architecture, method: str, own: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model, ImageArchitecture):
        frozen = image_recipes.frozen_layers(task := _tasks_of(model)[0], model, recovers=False)
        usual = image_recipes.learning_rate(task, model, frozen, recovers=False)
        return {"train.learning_rate": usual, "train.freeze_layers": frozen} | own
    rate = {"train.learning_rate": recipes.learning_rate(method, model, has_head=False)}
    return rate | (recipes.lora_choices(own.get("lora.rank")) if method == "lora" else {}) | own


def serving_layout(runtime: Runtime, model: Architecture | None, gpus_per_node: int = 8) -> tuple[int, int]:
    """The nodes of a replica, and the GPUs on each."""
    nodes, each = (int(runtime.torchrun.get(name, 0)) for name in ("nnodes", "nproc_per_node"))
    world_size = runtime.world_size or nodes * each or (_gpus_to_serve(model) if model else 1)
    if nodes:
        return nodes, each or math.ceil(world_size / nodes)
    each = each or max(number for number in range(1, gpus_per_node + 1) if world_size % number == 0)
    return math.ceil(world_size / each), each


def _gpus_to_serve(model: Architecture) -> int:
    return int(2 ** max(math.ceil(math.log2(inference_bytes(model, _SERVED_TOKENS) / _LARGE_GPU_BYTES)), 0))


def _runtime(runtime: Runtime, model: Architecture) -> dict[str, Any]:
    nodes, each = serving_layout(runtime, model)
    waiting = 120 + model.stored_bytes / _DOWNLOAD_BYTES_PER_SECOND
    across = model.causal if runtime.serves_across_devices is None else runtime.serves_across_devices
    return runtime.model_dump() | {
        "image": runtime.image.model_dump() | {"tag": runtime.image.tag or version("tunery")},
        "torchrun": runtime.torchrun | {"nnodes": str(nodes), "nproc_per_node": str(each)},
        "world_size": nodes * each,
        "serves_across_devices": across,
        "readiness_timeout_seconds": runtime.readiness_timeout_seconds or 60 * math.ceil(waiting / 60),
    }
