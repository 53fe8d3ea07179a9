"""Paraphrases from a chat model on this machine."""

import numpy as np

from tunery.actions.augment.paraphrasing import TEMPERATURE, conversation_for
from tunery.actions.loading import load
from tunery.actions.reply_journal import Reply
from tunery.data.dataset import Dataset
from tunery.data.reading import read_dataset
from tunery.engine.source import open_source
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import Interrupted
from tunery.specs.inference import PredictSpec
from tunery.specs.registry import CHAT
from tunery.tasks.assembly import Task

_AT_ONCE = 32


class LocalWriter:
    def __init__(self, model: str, device: str | None, context: Context) -> None:
        context.stage("Loading the chat model")
        Task(CHAT).require_fit(open_source(model))
        spec = parsing.build(PredictSpec, {"model": model, "task": CHAT, "device": device})
        self._loaded, self._context = load(spec, _prompts(["Hello."]), context, labelled=False), context

    def __call__(self, texts: list[str], seed: int) -> list[Reply]:
        """Texts of a length go together, so that a reply that rambles holds up little."""
        runner, replies = self._loaded.runner, dict[int, Reply]()
        lengths = [len(encoding) for encoding in runner.codec.model.tokenizer.encode_batch(texts)]
        order = np.argsort(lengths, kind="stable").tolist()
        for start in range(0, len(order), _AT_ONCE):
            if self._context.should_stop():
                raise Interrupted("Stopped. Nothing was written.")
            batch = order[start : start + _AT_ONCE]
            writing = {"temperature": TEMPERATURE, "top_p": 0.95, "seed": seed + start}
            writing["max_new_tokens"] = lengths[batch[-1]] * 3 // 2 + 10
            runner.codec.spec = parsing.changed(self._loaded.spec, {"generate": writing})
            encoded = runner.codec.encode(_prompts([texts[index] for index in batch]), labelled=False)
            for index, written in zip(batch, runner.predict(encoded), strict=True):
                replies[index] = Reply(written["text"], is_cut=written["finish_reason"] == "length")
        return [replies[index] for index in range(len(texts))]


def _prompts(texts: list[str]) -> Dataset:
    return read_dataset([{"messages": conversation_for(text)} for text in texts], task=CHAT, labelled=False)
