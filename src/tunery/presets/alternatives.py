"""What would fit, where a run does not."""

from dataclasses import replace
from typing import Any

from tunery.presets import fitting
from tunery.presets.any_model import has_fast_path
from tunery.presets.catalogue import presets
from tunery.presets.hardware import Hardware, gigabytes
from tunery.presets.memory_use import training_bytes
from tunery.presets.recipes import LORA_RANK
from tunery.presets.workload import Run
from tunery.specs.errors import some
from tunery.specs.registry import QUESTION_ANSWERING, kind_of
from tunery.storage.extras import has_modules

_PRESETS_NAMED = 3


def what_would_fit(run: Run, hardware: Hardware, is_english: bool = True) -> str:
    options = [*_other_settings(run, hardware), *_other_models(run, hardware, is_english)]
    if not options:
        return "No preset would fit either. Free some memory, or use a larger machine."
    return f"What would fit: {'; or '.join(options)}."


def _other_settings(run: Run, hardware: Hardware) -> list[str]:
    """The first of some ever larger sets of changes that is enough."""
    if run.sees:
        return ["a smaller --set image.width", "a larger --set train.freeze_layers"]
    may_adapt, shards = not (run.model.causal and run.task == QUESTION_ANSWERING), run.layout.readers
    extra = "" if has_modules("bitsandbytes") else ' (after pip install ".[qlora]")'
    steps: list[tuple[str, dict[str, Any]]] = [
        ("train.micro_batch_tokens=null", {"part_tokens": 1}),
        ("train.activation_checkpointing=true", {"recompute": True}),
        ("train.fast_path=true", {"fast": has_fast_path(run.model)}),
        (
            f"parallel.shards={shards}",
            {} if run.seq2seq else {"layout": replace(run.layout, data=1, shards=shards)},
        ),
        ("method=lora", {"method": "lora"} if may_adapt else {}),
        (f"lora.rank={LORA_RANK}", {"lora_rank": LORA_RANK}),
        ("train.precision=bf16", {"precision": "bf16" if run.precision == "fp32" else run.precision}),
        (f"method=qlora{extra}", {"method": "qlora"} if may_adapt else {}),
    ]
    lengths = [
        length for length in (2048, 1024, 512, 256, 128) if run.work.tokens <= length < run.work.longest
    ]
    steps += [
        (f"train.max_length={length}", {"work": replace(run.work, longest=length)}) for length in lengths
    ]
    made: dict[str, str] = {}
    for setting, change in steps:
        lighter = replace(run, **change)
        if training_bytes(lighter) < training_bytes(run):
            run, made[setting.partition("=")[0]] = lighter, f"--set {setting}"
        if made and training_bytes(run) <= hardware.limit:
            return [f"{' '.join(made.values())} ({gigabytes(training_bytes(run))})"]
    return []


def _other_models(run: Run, hardware: Hardware, is_english: bool) -> list[str]:
    # `run` is the leanest that the settings allow, so whatever is not lean in it was the user's wish.
    part_tokens, recompute = (
        run.part_tokens if run.part_tokens > 1 else None,
        None if run.recompute else False,
    )
    fitting_models, any_heads = [], replace(run.layout, shards=run.layout.pieces, tensor=1)
    for preset in presets().values():
        if (
            (model := preset.architecture)
            and kind_of(run.task) in (preset.tasks or ())
            and ("lora" if run.adapts else "full") in preset.methods
        ):
            work = replace(run.work, longest=min(run.work.longest, model.max_length or run.work.longest))
            other = replace(
                run,
                model=model,
                work=work,
                layout=any_heads,
                fast=run.fast and has_fast_path(model),
            )
            lighter = fitting.fitted(other, hardware.limit, part_tokens=part_tokens, recompute=recompute)
            if lighter and model.causal == run.model.causal and (is_english or preset.multilingual):
                fitting_models.append(
                    (model.parameters, f"{preset.name} ({gigabytes(training_bytes(lighter))})")
                )
    largest = [name for _, name in sorted(fitting_models, reverse=True)[:_PRESETS_NAMED]]
    return [f"--model {some(largest)}"] if largest else []
