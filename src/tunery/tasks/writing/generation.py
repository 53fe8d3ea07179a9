"""Writes replies with a key-value cache, several prompts at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from tunery.engine.examples import Examples, Integers
from tunery.specs.inference import GenerateOptions

_MOST_PROMPTS = 32


def generate(
    network: Any,
    prompts: Examples,
    options: GenerateOptions,
    stop_ids: list[int],
    most_tokens: int,
    progress: Callable[[int, int], None] | None,
) -> list[Integers]:
    network.eval()
    torch.manual_seed(options.seed)
    positions = getattr(network.config, "max_position_embeddings", None) or 1 << 30
    waiting = np.argsort(-prompts.lengths, kind="stable").tolist()
    replies: dict[int, Integers] = {}
    while len(replies) < len(prompts):
        width = len(prompts[waiting[len(replies)]])
        room = max(min(options.max_new_tokens, positions - width), 1)
        # Padding must not take room from a shorter prompt's reply.
        rows = min(max(most_tokens // width, 1), _MOST_PROMPTS) if room == options.max_new_tokens else 1
        batch = waiting[len(replies) : len(replies) + rows]
        ids, mask = torch.zeros((2, len(batch), width), dtype=torch.long)
        for row, index in enumerate(batch):
            ids[row, -len(prompts[index]) :] = torch.from_numpy(prompts[index].ids)
            mask[row, -len(prompts[index]) :] = 1
        written = network.generate(
            input_ids=ids.to(network.device),
            attention_mask=mask.to(network.device),
            generation_config=_settings(options, stop_ids, room),
        )
        replies.update(zip(batch, written[:, width:].cpu().numpy(), strict=True))
        if progress:
            progress(len(replies), len(prompts))
    return [replies[index] for index in range(len(prompts))]


def _settings(options: GenerateOptions, stop_ids: list[int], room: int) -> Any:
    """All spelt out, so that the model's own sampling defaults do not apply unasked."""
    sampling = {"temperature": max(options.temperature, 1e-4), "top_p": options.top_p, "top_k": 0}
    return GenerationConfig(
        max_new_tokens=room,
        eos_token_id=stop_ids,
        pad_token_id=stop_ids[0],
        use_cache=True,
        num_beams=1,
        repetition_penalty=1.0,
        do_sample=options.temperature > 0,
        **(sampling if options.temperature > 0 else {}),
    )
