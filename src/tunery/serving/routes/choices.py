"""One choice of a chat completion, in OpenAI's words. A whole one is the sum of its chunks."""

import json
import secrets
from typing import Any

from tunery.serving.chat.decoding import Piece
from tunery.serving.chat.writer import Writer
from tunery.serving.routes.chat_request import ChatRequest, Prompt
from tunery.tasks.chat.tool_calls import CallReader

Json = dict[str, Any]


class Choice:
    def __init__(self, index: int, asked: ChatRequest, prompt: Prompt, model: Writer) -> None:
        self._index, self._asked, self._tokenizer = index, asked, model.codec.model.tokenizer
        tools = prompt.callable_tools
        self._reader = CallReader(model.calls, tools) if tools and model.calls else None
        self._unread = prompt.opening
        self._content: list[str] = []
        self._calls: list[Json] = []
        self._logprobs: list[Json] = []
        self._finish: str | None = None
        self.tokens = 0

    def add(self, piece: Piece) -> list[Json]:
        """Gives the chunks to stream."""
        chunks = [] if self.tokens else [self._chunk({"role": "assistant", "content": ""})]
        text, self._unread, self._finish = self._unread + piece.text, "", piece.finish
        self.tokens += 1
        if self._reader:
            text = self._reader.feed(text) + (self._read_calls(self._reader) if piece.finish else "")
        self._content.append(text)
        if piece.logprobs:
            written, *others = (self._described(*one) for one in piece.logprobs)
            self._logprobs.append(written | {"top_logprobs": others})
            chunks.append(self._chunk({"content": text}) | {"logprobs": {"content": self._logprobs[-1:]}})
        elif text:
            chunks.append(self._chunk({"content": text}))
        chunks += [self._chunk(self._spelt([{"index": n, **call}])) for n, call in enumerate(self._calls)]
        return [*chunks, self._chunk({}) | {"finish_reason": self._finish}] if piece.finish else chunks

    def whole(self) -> Json:
        content = "".join(self._content)
        message = (
            {"content": content or None, **self._spelt(self._calls)} if self._calls else {"content": content}
        )
        return {
            "index": self._index,
            "message": {"role": "assistant", **message, "refusal": None},
            "logprobs": {"content": self._logprobs} if self._asked.logprobs else None,
            "finish_reason": self._finish,
        }

    def _read_calls(self, reader: CallReader) -> str:
        rest, calls = reader.finish()
        for call in calls if self._asked.parallel_tool_calls else calls[:1]:
            function = {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
            # Mistral's template takes no id but one of nine letters and digits.
            self._calls.append({"id": secrets.token_hex(5)[:9], "type": "function", "function": function})
        if calls and self._finish == "stop":
            self._finish = "function_call" if self._asked.functions else "tool_calls"
        return rest

    def _spelt(self, calls: list[Json]) -> Json:
        return {"function_call": calls[0]["function"]} if self._asked.functions else {"tool_calls": calls}

    def _chunk(self, delta: Json) -> Json:
        return {"index": self._index, "delta": delta, "logprobs": None, "finish_reason": None}

    def _described(self, token: int, logprob: float) -> Json:
        text = self._tokenizer.decode([token], skip_special_tokens=False)
        return {
            "token": text,
            "logprob": max(logprob, -9999.0),
            "bytes": None if "\ufffd" in text else [*text.encode()],
        }
