from contextlib import ExitStack
from itertools import count

import pytest

import tunery
from tests.annotating.chat_server import ChatServer
from tests.vision.conftest import base, undrawn  # noqa: F401
from tunery.actions import chat_endpoint


@pytest.fixture
def chat(monkeypatch):
    """Starts a chat model that answers as the given function does."""
    monkeypatch.setattr(chat_endpoint, "_FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.delenv("TUNERY_ENDPOINT_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(ChatServer(answer))


@pytest.fixture
def annotate(tmp_path):
    """Each call has a new output, unless it names one. `at` is a chat model."""
    numbers = count()

    def run(data, model=None, spec=None, *, at=None, out=None, **others):
        spec = {"device": "cpu"} | ({"endpoint.url": at.url} if at else {}) | (spec or {})
        return tunery.annotate(
            data, model, out=tmp_path / (out or f"out-{next(numbers)}.jsonl"), spec=spec, **others
        )

    return run
