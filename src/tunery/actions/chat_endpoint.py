"""Asks a chat model at an OpenAI-compatible address many things, and keeps what has been paid for."""

import hashlib
import json
import math
import os
import random
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

import httpx

from tunery.actions.reply_journal import Reply, ReplyJournal
from tunery.specs.chat_endpoint import KEY_VARIABLE, EndpointOptions
from tunery.specs.context import Context
from tunery.specs.errors import InputError, Interrupted, TuneryError, some
from tunery.storage.confinement import is_confined
from tunery.storage.egress import REFUSAL_HEADER

Conversation = Sequence[dict[str, Any]]

_LARGEST_REPLY_BYTES, _LONGEST_WAIT_SECONDS, _FIRST_WAIT_SECONDS = 32 << 20, 120, 0.5
_MOST_REFUSALS_AT_THE_START = 20
_ABOUT_ONE_REQUEST, _WORTH_REPEATING = (400, 413, 422), (408, 409, 425, 429)
_OPTIONAL = ("logprobs", "max_tokens", "temperature", "seed")
"""Servers differ in these, and name the one that they do not take."""


class AllRefused(InputError):
    """The server has taken no request so far."""


class _Refused(Exception):
    """This request will never be answered, though others may be."""


class ChatEndpoint:
    """Use it in a `with`. Call `forget` once the output is written; until then, a new run reuses replies."""

    def __init__(self, options: EndpointOptions, context: Context) -> None:
        if options.url is None:
            raise InputError("No chat model was named. Set endpoint.url, as in https://HOST/v1.")
        self._options, self._context = options, context
        self.url = options.url.rstrip("/").removesuffix("/chat/completions")
        self._key = _key_for(self.url)
        # On a server, the worker's proxy holds every connection to the guard on addresses.
        proxy = os.environ.get("https_proxy") if is_confined() else None
        if is_confined() and not proxy:
            raise TuneryError("This job has no guarded way out, so it calls no address.")
        self._client = httpx.Client(
            headers={"Accept-Encoding": "identity"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=httpx.Timeout(options.timeout, connect=min(options.timeout, 10)),
            limits=httpx.Limits(max_connections=options.concurrency),
            proxy=proxy,
        )
        self._journal = ReplyJournal(context)
        self._earlier = set(self._journal.replies)
        self._unwanted: set[str] = set()
        self._lock, self._ending = threading.Lock(), threading.Event()
        self._next_turn, self._has_answered = 0.0, False
        self.model, self.reused = options.model or "", 0

    def __enter__(self) -> Self:
        self.model = self.model or self._only_model()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def forget(self) -> None:
        self._journal.remove()

    def ask_all(
        self,
        conversations: Iterable[Conversation],
        total: int,
        *,
        temperature: float = 0,
        seed: int | None = None,
        with_confidence: bool = False,
    ) -> list[Reply]:
        """One reply for each, in order. Equal conversations are asked once, so vary `seed` for others."""
        settings = {"model": self.model, "temperature": temperature, "max_tokens": self._options.max_tokens}
        settings |= ({} if seed is None else {"seed": seed}) | ({"logprobs": True} if with_confidence else {})
        keys, refused = list[str](), dict[str, Reply]()
        running: dict[str, Future[Reply]] = {}

        def collect(leaving: int) -> None:
            while len(running) > leaving:
                wait(running.values(), 1, FIRST_COMPLETED)
                for key in [key for key, future in running.items() if future.done()]:
                    if (reply := running.pop(key).result()).refusal:
                        refused[key] = reply
                if len(refused) >= _MOST_REFUSALS_AT_THE_START:
                    self._require_an_answer(refused)
                if self._context.should_stop():
                    raise Interrupted("Stopped. The replies so far are kept, so the same command goes on.")
                self._journal.keep_now_and_then()
                self._context.progress(len(keys) - len(running), total)

        self._ending.clear()
        threads = ThreadPoolExecutor(self._options.concurrency)
        try:
            for conversation in conversations:
                body = settings | {"messages": list(conversation)}
                key = hashlib.sha256(json.dumps([self.url, body], sort_keys=True).encode()).hexdigest()
                if not (key in self._journal.replies or key in running or key in refused):
                    collect(self._options.concurrency - 1)
                    running[key] = threads.submit(self._ask, key, body)
                keys.append(key)
            collect(0)
        finally:
            self._ending.set()
            threads.shutdown()  # What is on its way has been paid for too.
            self._journal.keep()
        self._require_an_answer(refused)
        self.reused += sum(key in self._earlier for key in keys)
        return [refused.get(key) or self._journal.replies[key] for key in keys]

    def _require_an_answer(self, refused: dict[str, Reply]) -> None:
        if refused and not self._journal.replies:
            why = next(iter(refused.values())).refusal
            raise AllRefused(f"{self.url} refused every request: {why} Check endpoint.model and its limits.")

    def _ask(self, key: str, body: dict[str, Any]) -> Reply:
        while True:
            sent = {name: value for name, value in body.items() if name not in self._unwanted}
            if "max_tokens" not in sent:
                sent["max_completion_tokens"] = body["max_tokens"]
            try:
                reply = self._reply_in(self._call("POST", "chat/completions", sent))
            except _Refused as refusal:
                if not (named := _unsupported(str(refusal), sent)):
                    return Reply("", refusal=str(refusal))
                self._unwanted.add(named)
            else:
                self._journal.add(key, reply)
                return reply

    def _reply_in(self, answer: Any) -> Reply:
        try:
            choice = answer["choices"][0]
            text = choice["message"].get("content") or ""
            text = text if isinstance(text, str) else "".join(part.get("text", "") for part in text)
            text = text.encode(errors="replace").decode()  # JSON can hold half a character.
            is_cut = choice.get("finish_reason") in ("length", "content_filter")
        except (LookupError, TypeError, AttributeError):
            raise self._not_a_chat_api() from None
        with suppress(LookupError, TypeError, ValueError):
            logprobs = [float(token["logprob"]) for token in choice["logprobs"]["content"]]
            if logprobs and math.isfinite(sum(logprobs)):
                return Reply(text, is_cut, min(sum(logprobs), 0), len(logprobs))
        return Reply(text, is_cut)

    def _only_model(self) -> str:
        try:
            names = [str(model["id"]) for model in self._call("GET", "models")["data"]]
        except (_Refused, LookupError, TypeError):
            names = []
        if len(names) != 1:
            offered = f" It has {some(map(self._shown, names), 10)}." if names else ""
            raise InputError(f"Name the model at {self.url} with endpoint.model.{offered}")
        return names[0]

    def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        pause = 0.0
        for attempt in range(self._options.retries + 1):
            self._wait_for_turn(pause)
            pause = _FIRST_WAIT_SECONDS * 2**attempt * random.uniform(1, 1.5)
            try:
                with self._client.stream(method, f"{self.url}/{path}", json=body) as response:
                    content = b"".join(self._chunks(response))
            except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
                problem = self._problem_of(error)
                continue
            if refusal := response.headers.get(REFUSAL_HEADER):
                raise InputError(self._shown(refusal))
            self._has_answered |= response.is_success
            if response.status_code < 500 and response.status_code not in _WORTH_REPEATING:
                return self._answer_in(response.status_code, content)
            problem = f"status {response.status_code}: {self._message_in(content)}"
            with suppress(ValueError):
                pause = max(pause, float(response.headers.get("retry-after", "")))
        raise TuneryError(
            f"{self.url} did not answer ({problem}). The replies so far are kept, so repeat the command "
            "later. Lower endpoint.concurrency, or raise endpoint.timeout or endpoint.retries."
        )

    def _problem_of(self, error: Exception) -> str:
        """Raises if trying again cannot help."""
        if isinstance(error, httpx.ProxyError) and str(error).startswith("403") and is_confined():
            raise InputError(f"{self.url} is a private address, which this server does not call.") from None
        if isinstance(error, httpx.TimeoutException):
            return "it timed out"
        if not self._has_answered and isinstance(error, httpx.ConnectError | httpx.InvalidURL | UnicodeError):
            raise InputError(f"Cannot reach {self.url}. Check endpoint.url and the network.") from None
        return type(error).__name__

    def _answer_in(self, status: int, content: bytes) -> Any:
        if status == 200:
            try:
                return json.loads(content)
            except (ValueError, RecursionError):
                raise self._not_a_chat_api() from None
        said = self._message_in(content)
        if status in _ABOUT_ONE_REQUEST:
            raise _Refused(said)
        remedy = "Check endpoint.url, which usually ends in /v1, and endpoint.model."
        if status in (401, 403):
            remedy = f"Put its key in {KEY_VARIABLE}."
            if is_confined():
                remedy = "Store its key as the token of an https credential for that address."
        raise InputError(f"{self.url} answered with status {status}: {said} {remedy}")

    def _chunks(self, response: httpx.Response) -> Iterator[bytes]:
        deadline = time.monotonic() + self._options.timeout
        for chunk in response.iter_raw():
            if response.num_bytes_downloaded > _LARGEST_REPLY_BYTES:
                raise self._not_a_chat_api()
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("The reply trickles.")
            yield chunk

    def _wait_for_turn(self, pause: float) -> None:
        with self._lock:
            turn = max(self._next_turn, time.monotonic() + min(pause, _LONGEST_WAIT_SECONDS))
            self._next_turn = turn + 60 / (self._options.requests_per_minute or math.inf)
        if self._ending.wait(max(turn - time.monotonic(), 0)):
            raise Interrupted("Another request has failed.")

    def _message_in(self, content: bytes) -> str:
        said: Any = content[:10_000].decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            said = json.loads(said)["error"]
            said = said["message"]
        return self._shown(str(said)).rstrip(".") + "."

    def _shown(self, text: str) -> str:
        text = " ".join((text.replace(self._key, "***") if self._key else text).split())
        return "".join(filter(str.isprintable, text[:300]))

    def _not_a_chat_api(self) -> InputError:
        return InputError(f"{self.url} does not answer as OpenAI's chat API does. Check endpoint.url.")


def _key_for(url: str) -> str:
    """OpenAI's own variable goes only to OpenAI."""
    is_openai = urlsplit(url)[:2] == ("https", "api.openai.com")
    key = (os.environ.get(KEY_VARIABLE) or (is_openai and os.environ.get("OPENAI_API_KEY")) or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Copy the key again.")
    return key


def _unsupported(refusal: str, sent: dict[str, Any]) -> str | None:
    # A refusal that names only max_tokens means that the request is too long.
    is_renamed = "max_completion_tokens" in refusal and "support" in refusal
    named = (name for name in _OPTIONAL if name in sent and name in refusal)
    return next((name for name in named if name != "max_tokens" or is_renamed), None)
