"""Has the decoder write an answer for each input."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin

from tunery.engine.seq2seq.examples import Seq2SeqExample, Writing
from tunery.engine.seq2seq.objective import Memory


def write(
    network: Any, memory: Memory, examples: Sequence[Seq2SeqExample], how: Writing
) -> dict[int, list[int]]:
    """For the row of each example that has room: its prompt and the new tokens, up to the first stop."""
    alike, written = defaultdict(list), {}
    for row, example in enumerate(examples):
        if example.room:  # With beams, the room decides which draft wins.
            alike[example.prompt, example.room if how.beams > 1 else 0].append(row)
    for (prompt, _), rows in alike.items():
        prompts = torch.from_numpy(np.stack([examples[row].ids[:prompt] for row in rows])).to(network.device)
        if how.temperature:
            torch.manual_seed(how.seed)
        # Whisper's own `generate` would make a prompt itself, and wants the sound, not its encoding.
        found = GenerationMixin.generate(
            network,
            decoder_input_ids=prompts,
            generation_config=_settings(how, int(prompts[0, 0]), max(examples[row].room for row in rows)),
            **memory.only(rows).arguments,
        )
        for row, tokens in zip(rows, found.tolist(), strict=True):
            new = tokens[prompt:][: examples[row].room]
            end = next((place + 1 for place, token in enumerate(new) if token in how.stop_ids), len(new))
            written[row] = tokens[:prompt] + new[:end]
    return written


def _settings(how: Writing, start_id: int, room: int) -> Any:
    sampling = {"temperature": max(how.temperature, 1e-4), "top_p": how.top_p, "top_k": 0}
    return GenerationConfig(
        max_new_tokens=room,
        decoder_start_token_id=start_id,
        eos_token_id=list(how.stop_ids),
        pad_token_id=how.stop_ids[0],
        use_cache=True,
        num_beams=how.beams,
        suppress_tokens=list(how.never) or None,
        begin_suppress_tokens=list(how.never_first) or None,
        do_sample=how.temperature > 0,
        **(sampling if how.temperature > 0 else {}),
    )


def forget_habits(network: Any) -> None:
    """A published model may insist on long answers, or on words that do not repeat. Tuned, it need not."""
    habits = ("min_length", "length_penalty", "no_repeat_ngram_size", "repetition_penalty", "early_stopping")
    for name in (*habits, "num_beams", "max_length", "forced_bos_token_id", "forced_eos_token_id"):
        setattr(network.generation_config, name, None)
