"""A little of what the finished model makes of text that it has not seen."""

import re
from collections.abc import Callable
from pathlib import Path

from tunery.actions.loading import load
from tunery.actions.planning.data import TrainingData
from tunery.engine.source import open_source
from tunery.presets.machine import free_memory
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import TuneryError
from tunery.specs.inference import PredictSpec
from tunery.specs.results import TextSample
from tunery.specs.train import TrainSpec
from tunery.tasks.codec import codec_of

_SAMPLES, _PROMPT_CHARACTERS = 3, 60
# The likeliest token each time would have a small model repeat itself.
_WRITING = {"max_new_tokens": 48, "temperature": 0.8, "top_p": 0.95}


def samples_of(
    model: Path, spec: TrainSpec, data: TrainingData, warn: Callable[[str], None]
) -> list[TextSample]:
    """From the saved model, as anyone would load it. A run must not fail for want of them."""
    task = data.train.task
    codec = codec_of(task)
    prompts = [
        _opening(record["text"]) for record in (data.held or data.train).evenly_spaced(_SAMPLES).records
    ]
    prompts = prompts if codec.writes else list(map(_with_a_mask, prompts))
    settings = {"model": str(model), "task": task, "device": spec.device, "fast_path": False}
    asked = parsing.build(PredictSpec, settings, {"generate": _WRITING | {"seed": spec.seed}})
    try:
        if 4 * open_source(str(model)).architecture.parameters > free_memory() / 2:
            raise MemoryError("there is no room for a second copy of the model")
        loaded = load(
            asked, codec.dataset_of(task, ({"text": one} for one in prompts)), Context(), labelled=False
        )
        predictions = loaded.runner.predict(loaded.encoded)
    except (TuneryError, RuntimeError, MemoryError) as error:
        warn(
            f"There is no sample text: {str(error).partition(chr(10))[0].rstrip('.')}. Try `tunery predict`."
        )
        return []
    return [
        TextSample(prompt=prompt, text=one["text"]) for prompt, one in zip(prompts, predictions, strict=True)
    ]


def _opening(text: str) -> str:
    """Whole words, where the text has spaces; and at most half of it, so that something is left to say."""
    text = text.strip()
    start = text[: max(min(_PROMPT_CHARACTERS, len(text) // 2), 1) + 1]
    return re.sub(r"\s+\S*\Z", "", start)


def _with_a_mask(text: str) -> str:
    words = list(re.finditer(r"[A-Za-z]{2,}|\w", text))
    start, end = words[len(words) // 2].span() if words else (0, 0)
    return f"{text[:start]}[MASK]{text[end:]}"
