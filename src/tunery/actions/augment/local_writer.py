"""Paraphrases from a chat model on this machine."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch

from tunery.actions.augment.paraphrasing import TEMPERATURE, conversation_for
from tunery.actions.loading import load
from tunery.actions.reply_journal import Reply
from tunery.data.dataset import Dataset
from tunery.data.reading import read_dataset
from tunery.engine.examples import Floats, Integers, shared_prefix
from tunery.engine.source import open_source
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import InputError, Interrupted
from tunery.specs.inference import PredictSpec
from tunery.specs.registry import CHAT
from tunery.tasks.assembly import Task
from tunery.tasks.writing.sampling import draw

_AT_ONCE, _TOKENS_AT_ONCE = 32, 8192
_TOP_P = 0.95


class LocalWriter:
    def __init__(self, model: str, device: str | None, context: Context) -> None:
        context.stage("Loading the chat model")
        Task(CHAT).require_fit(open_source(model))
        spec = parsing.build(PredictSpec, {"model": model, "task": CHAT, "device": device})
        loaded = load(spec, _prompts(["."]), context, labelled=False)
        self._network, self._codec, self._context = loaded.model.network, loaded.runner.codec, context
        self._frame = len(loaded.encoded.examples[0])
        """The tokens of a prompt that are not its text."""

    def __call__(self, texts: list[str], seed: int) -> list[Reply]:
        encoded = self._codec.encode(_prompts(texts), labelled=False)
        prompts, model = [example.ids for example in encoded.examples], self._codec.model
        waiting = sorted(range(len(texts)), key=lambda index: -len(prompts[index]))
        draws, written = np.random.default_rng(seed), dict[int, Any]()
        while waiting:
            if self._context.should_stop():
                raise Interrupted("Stopped. Nothing was written.")
            rows = min(max(_TOKENS_AT_ONCE // len(prompts[waiting[0]]), 1), _AT_ONCE)
            batch, waiting = waiting[:rows], waiting[rows:]
            # A reply that is much longer than its text would not be used.
            ends = [min(2 * len(prompts[index]) - self._frame + 16, model.max_length) for index in batch]
            replies = continued(
                self._network,
                [prompts[index] for index in batch],
                ends,
                model.stop_ids,
                lambda logits: draw(logits, TEMPERATURE, _TOP_P, draws),
            )
            written.update(zip(batch, map(np.array, replies), strict=True))
        decoded = self._codec.decode(encoded, [written[index] for index in range(len(texts))])
        return [Reply(one["text"], is_cut=one["finish_reason"] == "length") for one in decoded]


@torch.no_grad()
def continued(
    network: Any,
    prompts: Sequence[Integers],
    ends: Sequence[int],
    stop_ids: Collection[int],
    choose: Callable[[Floats], int],
) -> list[list[int]]:
    """The reply to each prompt, until a stop or until the two together reach their end.

    Most of a prompt is the instruction, which is computed once for all. Nothing is padded: a longer prompt
    is still being read while the others are answered, and a row that has ended leaves the batch.
    """
    # transformers has renamed it.
    name = "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"

    def forward(ids: list[list[int]], cache: Any) -> tuple[Any, Any]:
        inputs = torch.tensor(ids, device=network.device)
        output = network(inputs, use_cache=True, logits_to_keep=1, **{name: cache})
        if not hasattr(cache := output.get("cache", output.get("past_key_values")), "reorder_cache"):
            raise InputError(f"A {network.config.model_type} model cannot paraphrase here. Choose another.")
        return output.logits[:, -1].float().cpu().numpy(), cache

    rows, length, cache = [prompt.tolist() for prompt in prompts], min(map(len, prompts)), None
    if done := min(length - 1, *(shared_prefix(prompts[0], prompt) for prompt in prompts)):
        _, cache = forward([rows[0][:done]], None)
        cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long))
    going = list(range(len(rows)))
    while going:
        logits, cache = forward([rows[row][done:length] for row in going], cache)
        staying = []
        for place, row in enumerate(going):
            if is_answering := len(rows[row]) == length:
                rows[row].append(choose(logits[place]))
            if length + 1 < ends[row] and not (is_answering and rows[row][-1] in stop_ids):
                staying.append(place)
        if 0 < len(staying) < len(going):
            cache.reorder_cache(torch.tensor(staying))
        going, done, length = [going[place] for place in staying], length, length + 1
    return [row[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]


def _prompts(texts: list[str]) -> Dataset:
    return read_dataset([{"messages": conversation_for(text)} for text in texts], task=CHAT, labelled=False)
