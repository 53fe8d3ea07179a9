"""Labels from a chat model at an OpenAI-compatible address."""

import math
import random
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tunery.actions.annotate.guesses import Guess, Guesses
from tunery.actions.annotate.kinds import KINDS
from tunery.actions.annotate.kinds.kind import Kind
from tunery.actions.annotate.label_names import LabelNames
from tunery.actions.chat_endpoint import AllRefused, ChatEndpoint, Conversation
from tunery.actions.reply_journal import Reply
from tunery.data.dataset import Dataset
from tunery.data.rows import BadRow, quoted
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.records import Record
from tunery.specs.registry import CHAT, CLASSIFIERS, TEXT_TO_TEXT

_MOST_EXAMPLES, _TRIAL_ROWS = 16, 30
_SAY_HOW_SURE = "After that, add a line such as 'Confidence: 0.7', with how likely you are to be right."
_STATED = re.compile(r"\n[\s*]*confidence[*:\s]{1,6}(\d{1,3}(?:\.\d{1,9})?) ?(%?)[\s*.]*\Z", re.IGNORECASE)


def from_a_chat_model(
    endpoint: ChatEndpoint,
    data: Dataset,
    examples: Dataset | None,
    names: list[str],
    spec: AnnotateSpec,
    context: Context,
) -> Guesses:
    kind, known = KINDS[data.task], LabelNames(names)
    if (
        data.task == CHAT
        and (tools := next((n for n, one in enumerate(data.records) if _has_tools(one)), None)) is not None
    ):
        raise InputError(
            f"{data.where(tools)}: this conversation has tools, and only replies in words are taken from "
            "an endpoint. Leave such rows out."
        )
    shots = _chosen(examples, kind, spec.seed) if examples and data.task != CHAT else []

    def ask(part: Dataset, states: bool) -> list[Reply]:
        conversations = _conversations(part, _opening(kind, data.task, shots, names, spec, states), spec)
        return endpoint.ask_all(conversations, len(part), with_confidence=not states)

    context.stage(f"Asking {endpoint.model}")
    # One short row shows whether the server gives probabilities. If not, the model is asked how sure it is.
    first = None
    with suppress(AllRefused):
        [first] = ask(data.select([data.digest.characters.argmin()]), False)
    if first is None or first.refusal:  # It may have been that row's fault.
        first = min(ask(data.evenly_spaced(_TRIAL_ROWS), False), key=lambda reply: bool(reply.refusal))
    states = first.logprob is None and data.task != CHAT
    if states:
        context.warn(f"{endpoint.url} gives no probabilities, so each confidence is the model's own word.")

    def guesses(part: Dataset) -> list[Guess]:
        pairs = zip(part.records, ask(part, states), strict=True)
        return [_guess(kind, data.task, record, reply, known) for record, reply in pairs]

    # A model that cannot follow the request is found out before all the rows are paid for.
    if not any(guess.target for guess in guesses(data.evenly_spaced(_TRIAL_ROWS))):
        raise InputError(
            f"None of the first replies of {endpoint.model} is a valid label; one was {quoted(first.text)}. "
            "Choose another endpoint.model, or help it with --examples, instructions or endpoint.max_tokens."
        )
    endpoint.reused = 0
    return Guesses(f"endpoint:{endpoint.model}", guesses(data), reused=endpoint.reused)


def _has_tools(record: Record) -> bool:
    return "tools" in record or any("tool_calls" in turn for turn in record["messages"])


def _chosen(examples: Dataset, kind: Kind, seed: int) -> list[Record]:
    """One of each label before two of any."""
    generator, seen, ranked = random.Random(seed), Counter[tuple[str, ...]](), list[tuple[int, int, int]]()
    for index in generator.sample(range(len(examples)), min(len(examples), 10_000)):
        seen[names := tuple(kind.names_in(examples.records[index])[:1])] += 1
        ranked.append((seen[names], len(ranked), index))
    return [examples.records[index] for _, _, index in sorted(ranked)[:_MOST_EXAMPLES]]


def _opening(
    kind: Kind, task: str, shots: list[Record], names: list[str], spec: AnnotateSpec, states: bool
) -> list[dict[str, Any]]:
    if task == CHAT:
        return []
    listed = "\n".join(
        f"- {name}" + (f": {spec.descriptions[name]}" if name in spec.descriptions else "") for name in names
    )
    parts = (kind.request(), listed and f"The labels:\n{listed}", spec.instructions, states and _SAY_HOW_SURE)
    turns = [{"role": "system", "content": "\n\n".join(part for part in parts if part)}]
    for number, record in enumerate(shots):
        # The figures vary, so that the model does not take one for a part of the format.
        ending = f"\nConfidence: 0.{(9, 8, 95)[number % 3]}" * states
        turns.append({"role": "user", "content": kind.question(record)})
        turns.append({"role": "assistant", "content": kind.reply(record) + ending})
    return turns


def _conversations(
    data: Dataset, opening: list[dict[str, Any]], spec: AnnotateSpec
) -> Iterator[Conversation]:
    kind = KINDS[data.task]
    for record in map(kind.without_label, data.records):
        if data.task != CHAT:
            yield [*opening, {"role": "user", "content": kind.question(record)}]
            continue
        turns = [{"role": turn["role"], "content": turn["content"]} for turn in record["messages"]]
        if spec.instructions:
            own = [turns.pop(0)["content"]] if turns[0]["role"] == "system" else []
            turns.insert(0, {"role": "system", "content": "\n\n".join([*own, spec.instructions])})
        yield turns


def _guess(kind: Kind, task: str, record: Record, reply: Reply, names: LabelNames) -> Guess:
    if reply.refusal:
        return Guess(None, problem="whose request the server refused")
    if reply.is_cut:
        return Guess(None, problem="whose reply was cut off by endpoint.max_tokens, or by a filter")
    text, confidence = reply.text.strip(), None
    if thinks := text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    if task != CHAT and (stated := _STATED.search(text, max(len(text) - 80, 0))):
        text, number = text[: stated.start()].strip(), float(stated[1])
        confidence = min(number / 100 if stated[2] or number > 1 else number, 1)
    if reply.logprob is not None:
        # Of the whole label; but in a long reply that would only measure its length.
        is_long = task in (CHAT, TEXT_TO_TEXT) or thinks or (task not in CLASSIFIERS and reply.tokens > 200)
        confidence = math.exp(reply.logprob / (reply.tokens if is_long else 1))
    try:
        return Guess(kind.from_reply(record, text, names), confidence)
    except BadRow:
        return Guess(None, problem="whose reply was no valid label")
