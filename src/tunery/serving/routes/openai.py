"""OpenAI's models, chat completions and text completions."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.requests import ClientDisconnect
from starlette.responses import Response

from tunery.serving.chat.writer import Writer
from tunery.serving.errors import Refusal
from tunery.serving.model import Model
from tunery.serving.routes.chat_request import ChatRequest, Prompt, prompt_for, read_request
from tunery.serving.routes.choices import Choice, Json
from tunery.serving.routes.exchange import Exchange, json_bytes, json_object, json_response
from tunery.serving.routes.text_completion import TextCompletion, TextRequest
from tunery.specs.registry import CHAT

_STARTED, _SECONDS_TO_READ = int(time.time()), 30
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def models(exchange: Exchange) -> Response:
    names = dict.fromkeys(place.name for place in exchange.pool.places())
    return json_response({"object": "list", "data": [_described(name) for name in names]})


async def model(exchange: Exchange) -> Response:
    exchange.pool.candidates(*name_and_version(exchange, exchange.name))
    return json_response(_described(exchange.name))


async def complete_chat(exchange: Exchange) -> Response | None:
    return await _complete(ChatRequest, exchange)


async def complete_text(exchange: Exchange) -> Response | None:
    return await _complete(TextRequest, exchange)


async def _complete(kind: type[ChatRequest | TextRequest], exchange: Exchange) -> Response | None:
    body, began = await exchange.body(), time.perf_counter()
    asked = read_request(kind, json_object(body))
    stream = _Stream(exchange)
    try:
        async with exchange.inference(*name_and_version(exchange, asked.model)) as writer:
            completion = await writer.prepared(len(body), _completion, asked, writer)
            async with aclosing(completion.chunks(began)) as chunks:
                async for chunk in chunks:
                    if asked.stream:
                        await stream.send(json_bytes(chunk))
    except Refusal as refusal:
        if not stream.has_begun:
            raise
        await stream.send(json_bytes(error_body(refusal)))
    if not asked.stream:
        return json_response(completion.whole())
    await stream.send(b"[DONE]", is_last=True)
    return None


def error_body(refusal: Refusal) -> Json:
    kind = "server_error" if refusal.status >= 500 else "rate_limit_error" if refusal.status == 429 else None
    details = {"type": kind or "invalid_request_error", "param": refusal.param, "code": refusal.code}
    return {"error": {"message": str(refusal), **details}}


class _Completion:
    def __init__(self, asked: ChatRequest, prompt: Prompt, writer: Writer) -> None:
        self._asked, self._prompt, self._writer = asked, prompt, writer
        self._choices = [Choice(index, asked, prompt, writer) for index in range(asked.n)]
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": asked.model,
        }

    async def chunks(self, began: float) -> AsyncGenerator[Json, None]:
        head = self._head | {"object": "chat.completion.chunk"}
        prompts = [self._prompt.ids] * self._asked.n
        async with aclosing(self._writer.write(prompts, self._prompt.sampling, began)) as pieces:
            async for piece in pieces:
                for chunk in self._choices[piece.reply.number].add(piece):
                    yield head | {"choices": [chunk]}
        if self._asked.stream_options.include_usage:
            yield head | {"choices": [], "usage": self._usage()}

    def whole(self) -> Json:
        choices = [choice.whole() for choice in self._choices]
        return self._head | {"object": "chat.completion", "choices": choices, "usage": self._usage()}

    def _usage(self) -> Json:
        read, written = len(self._prompt.ids), sum(choice.tokens for choice in self._choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _completion(asked: ChatRequest | TextRequest, model: Model) -> _Completion | TextCompletion:
    chats = isinstance(asked, ChatRequest)
    if not isinstance(model, Writer) or (chats and model.task != CHAT):
        route = "/v1/completions" if isinstance(model, Writer) else f"/models/{model.stats.labels[0]}/predict"
        unable = "chat" if chats else "write"
        raise Refusal(f"{asked.model} does {model.task}, and cannot {unable}. Use {route}.", param="model")
    if isinstance(asked, ChatRequest):
        return _Completion(asked, prompt_for(asked, model), model)
    return TextCompletion(asked, model)


class _Stream:
    """It begins with the first token, so a failure before that still gets a status of its own."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self.has_begun = exchange, False

    async def send(self, data: bytes, *, is_last: bool = False) -> None:
        if not self.has_begun:
            self.has_begun = True
            await self._exchange.send(
                {"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS}
            )
        if is_last:
            self._exchange.stop_watching()
        event = {"type": "http.response.body", "body": b"data: %s\n\n" % data, "more_body": not is_last}
        try:
            async with asyncio.timeout(_SECONDS_TO_READ):
                await self._exchange.send(event)
        except TimeoutError:  # Or it would keep its model in memory for good.
            raise ClientDisconnect from None


def name_and_version(exchange: Exchange, model: str) -> tuple[str, str | None]:
    name, _, version = model.rpartition(":")
    has_version = version.isdecimal() and name and not exchange.pool.knows(model)
    return (name, version) if has_version else (model, None)


def _described(name: str) -> Json:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "tunery"}


ROUTES = [
    ("POST", "/v1/chat/completions", complete_chat),
    ("POST", "/v1/completions", complete_text),
    ("GET", "/v1/models", models),
    ("GET", "/v1/models/{name}", model),
]
