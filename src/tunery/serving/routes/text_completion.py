"""OpenAI's older completions: a text goes on as it began, with no template."""

import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from tunery.data.rows import BadRow
from tunery.data.values import Cleaner
from tunery.serving.chat.decoding import Piece
from tunery.serving.chat.writer import Writer
from tunery.serving.errors import Refusal, require_few
from tunery.serving.routes.chat_request import WritingRequest, sampling_for
from tunery.serving.routes.choices import Json
from tunery.serving.settings import (
    MOST_REQUEST_CHARACTERS,
    MOST_REQUEST_TOKENS,
    MOST_ROW_CHARACTERS,
    MOST_ROWS,
)

_USUAL_TOKENS = 16  # as in OpenAI's own


def _as_several(prompt: Any) -> Any:
    is_several = isinstance(prompt, list) and not (prompt and isinstance(prompt[0], int))
    return prompt if is_several else [prompt]


class TextRequest(WritingRequest):
    prompt: Annotated[list[str | list[StrictInt]], BeforeValidator(_as_several)] = Field(min_length=1)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=20)
    best_of: int = Field(1, ge=1, le=1)


class TextCompletion:
    """The choices of the first prompt come first."""

    def __init__(self, asked: TextRequest, writer: Writer) -> None:
        if asked.echo and asked.logprobs is not None:
            raise Refusal("A prompt's own tokens are not scored. Leave out echo or logprobs.", param="echo")
        require_few(len(asked.prompt) * asked.n, MOST_ROWS, "choices")
        require_few(sum(map(len, asked.prompt)), MOST_REQUEST_CHARACTERS, "characters")
        self._asked, self._writer, self._tokenizer = asked, writer, writer.codec.model.tokenizer
        self._prompts = [self._ids(prompt) for prompt in asked.prompt]
        require_few(asked.n * sum(map(len, self._prompts)), MOST_REQUEST_TOKENS, "tokens")
        self._sampling = sampling_for(asked, writer, asked.max_tokens or _USUAL_TOKENS, asked.logprobs)
        self._chunks: list[list[Json]] = [[] for _ in range(len(self._prompts) * asked.n)]
        self._ends = [len(self._text(index)) for index in range(len(self._chunks))]
        self._head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": asked.model,
        }

    async def chunks(self, began: float) -> AsyncGenerator[Json, None]:
        prompts = [ids for ids in self._prompts for _ in range(self._asked.n)]
        async with aclosing(self._writer.write(prompts, self._sampling, began, goes_on=True)) as pieces:
            async for piece in pieces:
                yield self._head | {"choices": [self._add(piece)]}
        if self._asked.stream_options.include_usage:
            yield self._head | {"choices": [], "usage": self._usage()}

    def whole(self) -> Json:
        return self._head | {"choices": list(map(_joined, self._chunks)), "usage": self._usage()}

    def _ids(self, prompt: str | list[int]) -> list[int]:
        model = self._writer.codec.model
        if isinstance(prompt, str):
            try:
                prompt = self._tokenizer.encode(Cleaner(MOST_ROW_CHARACTERS).clean(prompt)).ids
            except BadRow as error:
                raise Refusal(f"In the prompt, {error}", param="prompt") from None
        elif prompt and not 0 <= min(prompt) <= max(prompt) < self._tokenizer.get_vocab_size():
            size = self._tokenizer.get_vocab_size()
            raise Refusal(f"This model's tokens go from 0 to {size - 1}.", param="prompt")
        if len(prompt) >= model.max_length:
            raise Refusal(
                f"The prompt has {len(prompt):,} tokens, and with what follows there is room for "
                f"{model.max_length:,}. Shorten it.",
                code="context_length_exceeded",
                param="prompt",
            )
        return list(prompt) or list(model.stop_ids[:1])

    def _text(self, index: int) -> str:
        prompt = self._asked.prompt[index // self._asked.n]
        return prompt if isinstance(prompt, str) else self._tokenizer.decode(prompt, False)

    def _add(self, piece: Piece) -> Json:
        index = piece.reply.number
        echoed = self._text(index) if self._asked.echo and not self._chunks[index] else ""
        chunk = {"index": index, "text": echoed + piece.text, "logprobs": None, "finish_reason": piece.finish}
        if self._asked.logprobs is not None:
            named = [
                (self._tokenizer.decode([one], False), max(value, -9999.0)) for one, value in piece.logprobs
            ]
            chunk["logprobs"] = {
                "tokens": [token for token, _ in named[:1]],
                "token_logprobs": [value for _, value in named[:1]],
                "top_logprobs": [dict(reversed(named))] if named else [],
                "text_offset": [self._ends[index]] if named else [],
            }
        self._ends[index] += len(piece.text)
        self._chunks[index].append(chunk)
        return chunk

    def _usage(self) -> Json:
        read, written = sum(map(len, self._prompts)), sum(map(len, self._chunks))
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _joined(chunks: list[Json]) -> Json:
    names = chunks[0]["logprobs"] or ()
    logprobs = {name: [value for chunk in chunks for value in chunk["logprobs"][name]] for name in names}
    return chunks[-1] | {"text": "".join(chunk["text"] for chunk in chunks), "logprobs": logprobs or None}
