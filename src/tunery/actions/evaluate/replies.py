"""Has a chat model write some of the data's replies, and scores them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from tunery.data.dataset import Collector, Dataset
from tunery.data.records.chat import conversation_of
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.inference import EvaluateSpec
from tunery.specs.records import Record
from tunery.specs.registry import CHAT, PREFERENCE, REPLY_METRICS
from tunery.specs.results import Tally, WrittenReply
from tunery.tasks.answering import Answerer
from tunery.tasks.chat.codec import TaskCodec as ChatCodec
from tunery.tasks.chat.grading import calls_in, grade
from tunery.tasks.chat.tool_calls import CallFormat

_SPARE_TOKENS, _MOST_SHOWN_CHARACTERS = 32, 4000


@dataclass(frozen=True)
class Graded:
    texts: list[str]
    scores: list[dict[str, float]]
    cut: int

    def column(self, metric: str) -> list[float]:
        return [scores[metric] for scores in self.scores if metric in scores]

    @property
    def metrics(self) -> dict[str, float]:
        return {name: fmean(column) for name in REPLY_METRICS if (column := self.column(name))}


def questions_in(data: Dataset, most: int) -> Dataset | None:
    """Conversations that end with the reply to write. Any that would be learnt can be one."""
    asked = []
    for place, record in data.evenly_spaced(most).entries if most else ():
        whole = conversation_of(record, "chosen") if data.task == PREFERENCE else record
        for turn, message in enumerate(whole["messages"]):
            if turn and message["role"] == "assistant" and message.get("weight") != 0:
                asked.append((place, whole, turn))
    collector = Collector(CHAT)
    # Even steps could fall on the same turn of every conversation.
    for index in sorted(np.random.default_rng(0).permutation(len(asked))[:most]):
        place, whole, turn = asked[index]
        collector.add(place, whole | {"messages": whole["messages"][: turn + 1]})
    return replace(data, task=CHAT, entries=collector.entries, digest=collector.digest()) if asked else None


def write(runner: Answerer, questions: Dataset, spec: EvaluateSpec, room: int, context: Context) -> Graded:
    """The runner gets a codec with `room` tokens, as a reply is not cut at the length of the training."""
    model = replace(runner.codec.model, max_length=room)
    if "max_new_tokens" not in spec.generate.model_fields_set:
        references = (_spelt(record["messages"][-1]) for record in questions.records)
        longest = max(len(model.tokenizer.encode(text).ids) for text in references)
        most = min(2 * longest + _SPARE_TOKENS, spec.generate.max_new_tokens)
        spec = parsing.changed(spec, {"generate.max_new_tokens": most})
    runner.codec = codec = ChatCodec(model, spec)
    predictions = runner.predict(codec.encode(questions, labelled=False), context.progress)
    texts, format = [one["text"] for one in predictions], CallFormat.of(model.render_chat)
    scores = [grade(text, record, format) for text, record in zip(texts, questions.records, strict=True)]
    return Graded(texts, scores, sum(one["finish_reason"] == "length" for one in predictions))


def tallies(own: Graded, baseline: Graded | None) -> dict[str, Tally]:
    def tally(metric: str) -> Tally:
        if baseline is None:
            return Tally(replies=len(own.column(metric)))
        gains = np.subtract(own.column(metric), baseline.column(metric))
        return Tally(replies=len(gains), better=int((gains > 0).sum()), worse=int((gains < 0).sum()))

    return {metric: tally(metric) for metric in own.metrics}


def shown(questions: Dataset, own: Graded, baseline: Graded | None) -> list[WrittenReply]:
    others: Sequence[str | None] = baseline.texts if baseline else [None] * len(questions)
    return [
        WrittenReply(
            place=place,
            prompt=record["messages"][-2]["content"][-_MOST_SHOWN_CHARACTERS:],
            reference=_spelt(record["messages"][-1]),
            text=text,
            baseline_text=other,
            scores=scores,
        )
        for (place, record), text, other, scores in zip(
            questions.entries, own.texts, others, own.scores, strict=True
        )
    ]


def _spelt(message: Record) -> str:
    calls = (json.dumps(call, ensure_ascii=False) for call in calls_in(message))
    return "\n".join(filter(None, [message["content"], *calls]))
