"""Conversations to tokens. Training and serving build a prompt in the same way, so they cannot differ."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import TemplateError

from tunery.data.dataset import Dataset
from tunery.data.records.messages import read_messages, read_tools
from tunery.data.rows import BadRow
from tunery.engine.examples import Example, Examples, Floats, Integers, integers, shared_prefix
from tunery.specs.common import ActionSpec
from tunery.specs.errors import InputError
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks.chat import templates
from tunery.tasks.codec import Codec, Encoded, rows_warning, text_in


class TaskCodec(Codec):
    text_fields = ("user", "assistant")
    prediction_fields = {"text": str}
    _what_is_lacking = "no reply begins"

    @staticmethod
    def record_of(texts: Mapping[str, str]) -> Record:
        return {"messages": [{"role": role, "content": text} for role, text in texts.items()]}

    @classmethod
    def record_asked(cls, fields: Mapping[str, Any], number: int) -> Record:
        if fields.get("messages") is None and fields.get("text") is not None:
            return cls.record_of({"user": text_in(fields, "text")})
        if not (messages := read_messages(fields.get("messages"))):
            raise BadRow("there are no messages. Give 'messages', or a user's message as 'text'.")
        tools = read_tools(fields.get("tools"))
        return {"messages": messages, "tools": tools} if tools else {"messages": messages}

    @staticmethod
    def adapt_tokenizer(tokenizer: Any, spec: ActionSpec, records: Iterable[Record]) -> list[int]:
        templates.make_usable(tokenizer, spec.chat.template)
        templates.add_tools(tokenizer, records)
        return [templates.end_of_turn(tokenizer), tokenizer.eos_token_id]

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        examples = Examples()
        cut, lost = [], []
        for index, record in enumerate(dataset.records):
            try:
                fitting, is_cut = self._examples_of(index, record, labelled)
            except (TemplateError, TypeError, ValueError) as error:
                raise InputError(
                    f"{dataset.where(index)}: the model's chat template refuses this conversation ({error}). "
                    "Change the row, or use --set chat.template=plain."
                ) from None
            for example in fitting:
                examples.append(example)
            if not fitting:
                lost.append(index)
            elif is_cut:
                cut.append(index)
        limit = f"max_length, {self.model.max_length} tokens"
        if not examples:
            raise InputError(
                f"{dataset.name}: {self._what_is_lacking} within {limit}. Raise it, or shorten the prompts."
            )
        unread = "its end is truncated" if labelled else "the start of the prompt is not read"
        return Encoded(
            dataset.records,
            examples,
            rows_warning(dataset, lost, f"{self._what_is_lacking} within {limit}, so the row is left out.")
            + rows_warning(dataset, cut, f"the conversation is over {limit}, so {unread}.")
            + rows_warning(
                dataset,
                self._rows_with_marks(dataset.records),
                "the text holds a token that ends a turn, and the model takes it as one.",
            ),
        )

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        """Here an output is the ids that were generated."""
        predictions = []
        for generated in outputs:
            stops = np.flatnonzero(np.isin(generated, self.model.stop_ids))
            reply = generated[: stops[0]] if len(stops) else generated
            text = self.model.tokenizer.decode(integers(reply).tolist(), skip_special_tokens=False)
            predictions.append({"text": text.strip(), "finish_reason": "stop" if len(stops) else "length"})
        return predictions

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        loss, accuracy = np.concatenate(outputs).mean(axis=0, dtype=np.float64).tolist()
        return Scores(metrics={"loss": loss, "token_accuracy": accuracy})

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        return prediction["text"], None

    def prompt_ids(self, record: Record, opening: str = "") -> list[int]:
        """For a reply to all of the messages, which begins with `opening`."""
        return self._ids(self._render(record, record["messages"], True) + opening) or [self.model.filler_id]

    def _examples_of(self, index: int, record: Record, labelled: bool) -> tuple[list[Example], bool]:
        """Also whether any was cut to fit."""
        whole = list(self._lessons(index, record)) if labelled else [self._prompt(index, record)]
        fitting = [fitted for example in whole if len((fitted := self._fitted(example, labelled)).read)]
        return fitting, any(len(example) > self.model.max_length for example in whole)

    def _prompt(self, index: int, record: Record) -> Example:
        """Everything before the last reply, if the record ends with one."""
        messages = record["messages"]
        asked = messages[:-1] if len(messages) > 1 and messages[-1]["role"] == "assistant" else messages
        ids = integers(self.prompt_ids(record | {"messages": asked}))
        return Example(index, ids, integers([len(ids) - 1]), integers([0]))

    def _lessons(self, index: int, record: Record) -> Iterator[Example]:
        """Each reply follows the very tokens that serving would give the model.

        Replies share one sequence, unless the template rewrites earlier turns as the conversation grows.
        """
        ids: list[int] = []
        taught: list[int] = []
        for turn, message in enumerate(record["messages"]):
            if message["role"] != "assistant" or message.get("weight") == 0 or turn == 0:
                continue
            prompt, reply = self._prompt_and_reply(record, turn)
            if prompt[: len(ids)] != ids:
                yield _lesson(index, ids, taught)
                taught = []
            ids = prompt + reply
            taught += range(max(len(prompt), 1), len(ids))
        if taught:
            yield _lesson(index, ids, taught)

    def _prompt_and_reply(self, record: Record, turn: int) -> tuple[list[int], list[int]]:
        prompt_text = self._render(record, record["messages"][:turn], True)
        whole_text = self._render(record, record["messages"][: turn + 1], False)
        # Usually the whole prompt; but some templates end a prompt with text that a past turn lacks.
        shared = shared_prefix(_characters(prompt_text), _characters(whole_text))
        reply_text = whole_text[shared:]
        prompt, joined = self._ids(prompt_text), self._ids(prompt_text + reply_text)
        # Tokens can merge across the join, but at serving the prompt has already been cut there.
        reply = joined[len(prompt) :] if joined[: len(prompt)] == prompt else self._ids(reply_text)
        for stop in self.model.stop_ids:
            if stop in reply:
                return prompt, reply[: len(reply) - reply[::-1].index(stop)]
        return prompt, [*reply, self.model.stop_ids[0]]

    def _fitted(self, example: Example, labelled: bool) -> Example:
        extra = len(example) - self.model.max_length
        if extra <= 0:
            return example
        # Half the room stays free for the reply.
        kept = len(example) - self.model.max_length // 2
        return example.only(np.arange(self.model.max_length) if labelled else np.arange(kept, len(example)))

    def _render(self, record: Record, messages: Sequence[Record], to_reply: bool) -> str:
        return self.model.render_chat(
            messages, tools=record.get("tools") or None, add_generation_prompt=to_reply
        )

    def _ids(self, text: str) -> list[int]:
        # The template writes the start token; the tokenizer must not add another.
        ids: list[int] = self.model.tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def _rows_with_marks(self, records: Sequence[Record]) -> list[int]:
        marks = [mark for mark in map(self.model.tokenizer.id_to_token, self.model.stop_ids) if mark]
        return [
            index
            for index, record in enumerate(records)
            if any(mark in message["content"] for message in templates.messages_in(record) for mark in marks)
        ]


def _characters(text: str) -> Integers:
    return integers(np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32))


def _lesson(index: int, ids: list[int], taught: list[int]) -> Example:
    """Each taught token is predicted at the position before it."""
    tokens: Integers = integers(ids)
    return Example(index, tokens, integers(taught) - 1, tokens[taught])
