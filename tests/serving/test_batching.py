import gc
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.services import eventually
from tests.serving.running import Served, gate_of, piled_up, roughly
from tests.toy_data import TEXT
from tunery.serving import model
from tunery.serving.grouping import Limits, next_batch
from tunery.serving.routes.exchange import Exchange

LIMITS = Limits(rows=8, tokens=200, call_tokens=10, pads=True)


@pytest.fixture
def serve(made):
    return partial(Served, f"m={made(TEXT, 'fp32')}")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.booleans())
def test_a_batch_has_the_oldest_input_and_keeps_to_the_limits(lengths, pads):
    chosen = next_batch(lengths, Limits(8, 200, 10, pads))
    taken = [lengths[place] for place in chosen]
    assert chosen[0] == 0 and len(set(chosen)) == len(chosen) <= 8
    assert len(chosen) == 1 or (max(taken) * len(taken) if pads else sum(taken)) <= 200


def test_short_inputs_are_not_padded_to_long_ones():
    assert next_batch([10, 60, 11, 61, 12, 9], LIMITS) == [0, 2, 4, 5]
    assert next_batch([60, 10, 11, 61, 12, 9], LIMITS) == [0, 3]


def test_a_lone_request_is_computed_without_waiting_for_another(serve):
    with serve() as served:
        for _ in range(3):
            served.predict("m", "a cat")
        assert [
            (one["batch_size"], one["compute_infer"]["count"]) for one in served.stats("m")["batch_stats"]
        ] == [(1, 3)]


def test_a_large_request_is_split_and_takes_turns_with_others(serve):
    with serve(max_batch=4) as served:
        many = [f"cat {'red ' * (number % 3)}" for number in range(41)]
        calls = [partial(served.predict, "m", *texts) for texts in (["a"], many, ["dog " * 40])]
        (_, answers, _), batches = piled_up(served, "m", calls)
        assert answers == roughly([served.predict("m", text)[0] for text in many[:3]] * 14)[:41]
    assert max(map(len, batches)) == 4
    assert [len(batch[0]) > 40 for batch in batches].index(True) == 2 < len(batches) - 5


@pytest.mark.parametrize("fault", ["raises", "nan"])
def test_a_request_that_breaks_the_model_fails_alone(serve, fault):
    with serve() as served:
        batcher, poison = (
            served.model("m").batcher,
            served.model("m").codec.model.tokenizer.token_to_id("plum"),
        )
        compute = batcher._compute

        def fragile(examples):
            if fault == "raises" and any(poison in example.ids for example in examples):
                raise RuntimeError("/a/private/path")
            return [
                np.nan * one if poison in e.ids else one
                for e, one in zip(examples, compute(examples), strict=True)
            ]

        batcher._compute = fragile
        texts = ["cat", "dog", "plum", {"txet": "red"}, "red"]
        answers, batches = piled_up(served, "m", [partial(served.post, "m", text) for text in texts])
        assert [answer.status_code for answer in answers] == [200, 200, 500, 400, 200]
        assert len(batches[1]) == 3 and "private" not in answers[2].text
        assert answers[4].json()["predictions"] == roughly(served.predict("m", "red"))
        assert served.metric('nv_inference_request_failure{model="m",reason="BACKEND"') == 1


def test_a_full_queue_refuses_and_all_that_it_took_succeed(serve):
    with serve(queue=3) as served:
        answers, _ = piled_up(served, "m", [partial(served.post, "m", "cat")] * 7)
        assert [answer.status_code for answer in answers] == [200] * 4 + [429] * 3
        assert int(answers[-1].headers["Retry-After"]) >= 1
        assert served.post("m", "cat").status_code == 200
        assert served.metric('nv_inference_request_failure{model="m",reason="REJECTED"') == 3


def test_no_request_stays_in_memory_until_a_collection(serve):
    def requests_in_memory():
        return sum(type(one) is Exchange for one in gc.get_objects())

    with serve(queue=1) as served:
        gc.collect()
        before = requests_in_memory()
        gc.disable()
        try:
            answers, _ = piled_up(served, "m", [partial(served.post, "m", "cat")] * 9)
            assert answers[-1].status_code == 429 and served.post("m", {}).status_code == 400
            assert requests_in_memory() <= before + 2  # The last ones may not have ended yet.
        finally:
            gc.enable()


def test_large_requests_count_as_waiting_while_they_are_read(serve):
    busy = threading.Event()
    with serve(queue=2) as served, ThreadPoolExecutor(5) as threads:
        model._PREPARING.submit(busy.wait, 60)
        answers = [threads.submit(served.post, "m", "cat " * 2000) for _ in range(5)]
        eventually(lambda: sum(answer.done() for answer in answers) == 3, seconds=20)
        busy.set()
        assert sorted(answer.result().status_code for answer in answers) == [200] * 2 + [429] * 3


def test_a_request_that_would_wait_too_long_is_refused(serve):
    with serve(max_wait=5) as served:
        served.model("m").batcher._seconds_per_token = 1
        answers, _ = piled_up(served, "m", [partial(served.post, "m", "cat")] * 3)
        assert [answer.status_code for answer in answers] == [200, 200, 429]
        assert answers[-1].headers["Retry-After"] == "6"


def test_nothing_is_computed_for_a_client_that_has_left(serve):
    with serve() as served, gate_of(served.model("m")) as gate, ThreadPoolExecutor() as threads:
        first = threads.submit(served.predict, "m", "cat")
        eventually(lambda: gate.calls)
        body = json.dumps({"inputs": ["dog"]})
        head = f"POST /models/m/predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}"
        with socket.create_connection(("127.0.0.1", int(served.address.rpartition(":")[2]))) as client:
            client.sendall(f"{head}\r\n\r\n{body}".encode())
            eventually(lambda: served.metric("nv_inference_pending_request_count") == 1)
        eventually(lambda: served.metric('nv_inference_request_failure{model="m",reason="CANCELED"') == 1)
        gate.open()
        first.result()
        served.predict("m", "red")
        assert list(map(len, gate.calls)) == [1, 1]
