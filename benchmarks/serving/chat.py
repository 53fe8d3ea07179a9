"""Eight chat requests at once, against the same eight in turn, and against transformers' own batching."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import corpora
from benchmarks.corpora import Record
from benchmarks.reporting import Verdict, progress
from benchmarks.serving.classifier import tunery_serving
from benchmarks.shrinking.checks import SMOLLM, Maker
from tests.serving.running import Command

REQUESTS, MOST_TOKENS, ROUNDS, LEAST_GAIN = 8, 48, 3, 3


def run(make: Maker) -> Iterator[Verdict]:
    """Dolly's first open questions with long answers. The model stops where it likes."""
    rows = [row["messages"] for row in corpora.dolly()]
    prompts = [[asked] for asked, reply in rows if len(asked["content"]) < 200 < len(reply["content"])][
        :REQUESTS
    ]
    rates: dict[int, list[float]] = {1: [], REQUESTS: []}
    texts = {}
    with tunery_serving(SMOLLM, make.runner.threads) as served:
        _timed(served, prompts[:1], 1)
        for _ in range(ROUNDS):
            for at_once, measured in rates.items():
                rate, texts[at_once] = _timed(served, prompts, at_once)
                measured.append(rate)
                progress(f"  {at_once} at once: {rate:.1f} tokens/s")
    alone, together = map(median, rates.values())
    figures = f"{together / alone:.1f}× ({together:.1f} against {alone:.1f} tokens/s)"
    yield Verdict(
        f"{REQUESTS} at once, against in turn",
        figures,
        f"at least {LEAST_GAIN}×",
        together >= LEAST_GAIN * alone,
    )
    yield Verdict("the same text both ways", f"{sum(map(str.__eq__, *texts.values()))} of {REQUESTS}")
    job = {"model": SMOLLM, "prompts": prompts, "most_tokens": MOST_TOKENS}
    for name, rate in make.runner.job("benchmarks.serving.peer_chat", job)["rates"].items():
        yield Verdict(f"transformers' {name}, all at once and with no server", f"{rate:.1f} tokens/s")


def _timed(served: Command, prompts: list[list[Record]], at_once: int) -> tuple[float, list[str]]:
    def ask(messages: list[Record]) -> tuple[int, str]:
        reply = served.openai.chat.completions.create(
            model="model", messages=messages, max_tokens=MOST_TOKENS
        )
        return reply.usage.completion_tokens, reply.choices[0].message.content

    began = time.perf_counter()
    with ThreadPoolExecutor(at_once) as threads:
        tokens, texts = zip(*threads.map(ask, prompts), strict=True)
    return sum(tokens) / (time.perf_counter() - began), list(texts)
