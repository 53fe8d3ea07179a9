"""The inference server on loopback: on a thread of the test's, or as the command."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
import tritonclient.http as triton

from tests.runs import TUNERY
from tests.services import eventually, status_of
from tunery.serving.places import Source
from tunery.serving.server import Server, run_loop
from tunery.serving.settings import Settings
from tunery.storage.listening import address_of, listening


class _Clients:
    def _connect(self, address, key=None):
        self.address, self.url = address, f"http://{address}"
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60, limits=limits, verify=False)
        self.triton = triton.InferenceServerClient(address)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "unused", max_retries=0)

    def post(self, name, *inputs):
        return self.http.post(f"/models/{name}/predict", json={"inputs": inputs})

    def predict(self, name, *inputs):
        answer = self.post(name, *inputs)
        assert answer.status_code == 200, answer.text
        return answer.json()["predictions"]

    def stats(self, name):
        return self.triton.get_inference_statistics(name)["model_stats"][-1]

    def metric(self, start):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(start))


class Served(_Clients):
    """In this process, which has loaded torch already."""

    def __init__(self, *models, **settings):
        settings = Settings(**{"device": "cpu", "poll": 0} | settings)
        self.server = Server([Source(str(model)) for model in models], settings)
        self.pool, self._listener = self.server.pool, listening("127.0.0.1", 0)
        self._connect(address_of(self._listener), settings.key)

    def __enter__(self):
        ready = threading.Event()
        running = self.server.run_on(self._listener, lambda *_: ready.set())
        self._running = ThreadPoolExecutor(1).submit(run_loop, running)
        eventually(lambda: ready.is_set() or self._running.done(), pause=0.01)
        if self._running.done():
            self._listener.close()
            self._running.result()
        return self

    def __exit__(self, *_):
        for client in (self.http, self.triton, self.openai):
            client.close()
        del self.triton  # It must not be collected on another thread.
        self.server.should_exit = True
        self._running.result(60)

    def model(self, name):
        return self.pool.in_memory(self.pool.candidates(name, None)[0])


class Command(_Clients):
    def __init__(self, folder, *words, **variables):
        self._file, self._log = folder / "address", folder / "log"
        words = [*TUNERY, "serve", *map(str, words), "--port", "0", "--address-file", self._file]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(words, env=os.environ | variables, stdout=log, stderr=log)
        self._key = variables.get("TUNERY_SERVE_KEY")

    def __enter__(self):
        def is_ready():
            return (
                self._file.exists() and status_of(f"http://{self._file.read_text()}/v2/health/ready") == 200
            )

        eventually(lambda: self.process.poll() is not None or is_ready())
        assert self.process.poll() is None, self.log
        self._connect(self._file.read_text(), self._key)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()


class Gate:
    """Holds a model's work back, so that requests pile up, and records what it was given."""

    def __init__(self, owner, method):
        self._owner, self._method, self._work = owner, method, getattr(owner, method)
        self._open, self.calls = threading.Event(), []
        self._is_own = method in vars(owner)

    def __enter__(self):
        def held(given):
            self.calls.append(given)
            assert self._open.wait(60)
            return self._work(given)

        setattr(self._owner, self._method, held)
        return self

    def __exit__(self, *_):
        self.open()
        if self._is_own:
            setattr(self._owner, self._method, self._work)
        else:  # A bound method in its owner would be a cycle, which only a collection frees.
            delattr(self._owner, self._method)

    def open(self):
        self._open.set()


def gate_of(model):
    if model.codec.writes:
        return Gate(model.engine.decoder, "step")
    model.batcher.quick_seconds = 0  # Or the gate would hold the event loop.
    return Gate(model.batcher, "_compute")


def piled_up(served, name, calls):
    """The first call holds the model until all the others wait. Gives their results, and the batches."""
    model = served.model(name)
    with ThreadPoolExecutor(len(calls)) as threads, gate_of(model) as gate:
        futures = [threads.submit(calls[0])]
        eventually(lambda: gate.calls, pause=0.002)
        for call in calls[1:]:
            before = _queued(model)
            futures.append(threads.submit(call))
            eventually(lambda before=before: _queued(model) > before or futures[-1].done(), pause=0.002)
        gate.open()
        return [future.result() for future in futures], gate.calls


def _queued(model):
    return len(model.engine.waiting() if model.codec.writes else model.batcher._queue)


def text_tensor(name, texts, binary=True):
    tensor = triton.InferInput(name, [len(texts), 1], "BYTES")
    tensor.set_data_from_numpy(
        np.array([[text.encode()] for text in texts], dtype=object), binary_data=binary
    )
    return tensor


def roughly(value):
    """Batches round differently, in the last digits of a score."""
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
