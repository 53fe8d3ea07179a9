"""The same replies from transformers: by its continuous batching, and in one padded batch."""

import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, ContinuousBatchingConfig, GenerationConfig


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(job["model"], padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
    end, chat = tokenizer.eos_token_id, {"add_generation_prompt": True}

    def settings(tokens: int) -> GenerationConfig:
        return GenerationConfig(max_new_tokens=tokens, do_sample=False, eos_token_id=end, pad_token_id=end)

    def padded(tokens: int) -> int:
        inputs = tokenizer.apply_chat_template(job["prompts"], padding=True, return_tensors="pt", **chat)
        written = model.generate(**inputs, generation_config=settings(tokens))[
            :, inputs["input_ids"].shape[1] :
        ]
        return int((written != end).sum() + (written == end).any(1).sum())

    def continuous(tokens: int) -> int:
        prompts = tokenizer.apply_chat_template(job["prompts"], return_dict=False, **chat)
        room = ContinuousBatchingConfig(num_blocks=32, max_batch_tokens=512)
        replies = model.generate_batch(
            prompts, settings(tokens), continuous_batching_config=room, progress_bar=False
        )
        return sum(len(reply.generated_tokens) for reply in replies.values())

    rates = {}
    for name, write in {"generate": padded, "generate_batch": continuous}.items():
        write(2)
        began = time.perf_counter()
        rates[name] = write(job["most_tokens"]) / (time.perf_counter() - began)
    return {"rates": rates}
