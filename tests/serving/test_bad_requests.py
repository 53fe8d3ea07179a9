import gzip
import json
import socket
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serving.running import Served
from tests.toy_data import ANSWERS, CHAT, TEXT, TOKENS
from tunery.serving.routes.tensors import HEADER_LENGTH
from tunery.serving.settings import MOST_BODY_BYTES

TEXT_INPUT = {"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": ["cat"]}
IDS = {"name": "input_ids", "datatype": "INT64", "shape": [1, 3], "data": [2, 9, 3]}
MASK = IDS | {"name": "attention_mask"}
GREETING = {"model": "chat", "messages": [{"role": "user", "content": "cat"}], "max_tokens": 2}


@pytest.fixture(scope="module")
def served(made):
    names = {"m": TEXT, "qa": ANSWERS, "ner": TOKENS, "chat": CHAT}
    with Served(*(f"{name}={made(task, 'fp32')}" for name, task in names.items())) as running:
        yield running


def assert_refused(answer, status, words):
    error = answer.json()["error"]
    assert answer.status_code == status, error
    assert words in (error if isinstance(error, str) else error["message"])


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], "one or more"),
        ("text", "one or more"),
        ([TEXT_INPUT, TEXT_INPUT], "twice"),
        ([TEXT_INPUT | {"name": "txt"}], "Did you mean 'text'"),
        ([TEXT_INPUT | {"name": "text_pair"}], "no 'text'"),
        ([TEXT_INPUT | {"datatype": "FP32"}], "as BYTES"),
        ([TEXT_INPUT | {"shape": [1, 2]}], "[rows, 1]"),
        ([TEXT_INPUT | {"shape": [-1, 1]}], "[rows, 1]"),
        ([TEXT_INPUT | {"shape": [2, 1]}], "1 values, but its shape [2, 1] needs 2"),
        ([TEXT_INPUT | {"data": [7]}], "Give strings"),
        ([TEXT_INPUT | {"data": None}], "neither"),
        ([TEXT_INPUT | {"parameters": {"shared_memory_region": "r"}}], "does not offer"),
        ([TEXT_INPUT, {**TEXT_INPUT, "name": "text_pair", "shape": [2], "data": ["a", "b"]}], "of one size"),
        ([TEXT_INPUT, IDS], "either text"),
        ([MASK], "either text"),
        ([IDS | {"shape": [3]}], "[rows, tokens]"),
        ([IDS | {"data": [2, 9.5, 3]}], "Give integers"),
        ([IDS | {"data": [2, 2**70, 3]}], "Give integers"),
        ([IDS | {"data": [2, 99999, 3]}], "holds 99999"),
        ([IDS | {"data": [2, -1, 3]}], "holds -1"),
        ([IDS | {"shape": [1, 60], "data": [9] * 60}], "at most 48"),
        ([IDS, MASK | {"data": [0, 1, 1]}], "Pad on the right"),
        ([IDS, MASK | {"data": [0, 0, 0]}], "Pad on the right"),
        ([IDS, MASK | {"shape": [1, 2], "data": [1, 1]}], "of one size"),
    ],
)
def test_malformed_tensors(served, inputs, words):
    assert_refused(served.http.post("/v2/models/m/infer", json={"inputs": inputs}), 400, words)


@pytest.mark.parametrize(
    ("tensor", "size", "binary", "words"),
    [
        (TEXT_INPUT, 9, b"\3\0\0\0cat", "7 bytes follow"),
        (TEXT_INPUT, 7, b"\3\0\0\0cat!", "belong to no input"),
        (TEXT_INPUT, 7, b"\x09\0\0\0cat", "ends inside value 1"),
        (TEXT_INPUT, 2, b"\0\0", "ends inside value 1"),
        (TEXT_INPUT, 8, b"\0\0\0\0" * 2, "more values"),
        (TEXT_INPUT, 5, b"\1\0\0\0\xe9", "not UTF-8"),
        (IDS, 12, struct.pack("<3i", 2, 9, 3), "needs 24"),
    ],
)
def test_malformed_binary_tensors(served, tensor, size, binary, words):
    header = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": size}}]}).encode()
    answer = served.http.post(
        "/v2/models/m/infer", content=header + binary, headers={HEADER_LENGTH: str(len(header))}
    )
    assert_refused(answer, 400, words)


@pytest.mark.parametrize("path", ["/models/m/predict", "/v2/models/m/infer", "/v1/chat/completions"])
def test_bodies_that_are_too_large_or_no_json(served, path):
    def post(content, **headers):
        return served.http.post(
            path, content=content, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )

    large = b" " * (MOST_BODY_BYTES + 1)
    assert_refused(post(large), 413, "16 MiB")
    assert_refused(post(iter([large])), 413, "16 MiB")
    assert_refused(post(gzip.compress(large, 1), content_encoding="gzip"), 413, "16 MiB")
    assert_refused(post(gzip.compress(b"{}")[:-9], content_encoding="gzip"), 400, "not whole gzip")
    assert_refused(post(b"{}", content_encoding="br"), 415, "gzip or deflate")
    assert_refused(post(b"{'a': 1}"), 400, "not valid JSON")
    assert_refused(post(b"[" * 100_000), 400, "nested too deeply")
    assert_refused(post(b"[]"), 400, "JSON object")
    assert served.server.config.app._service.body_bytes == 0


def test_a_head_is_bounded_and_an_offered_upgrade_loses_no_body(served):
    as_java_does = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    for headers in ({}, as_java_does, {}):
        assert (
            served.http.post("/models/m/predict", json={"inputs": ["a"]}, headers=headers).status_code == 200
        )
    for before in (b"", b"GET /v2 HTTP/1.1\r\nHost: x\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", int(served.address.rpartition(":")[2])), 20) as client:
            client.sendall(before + b"GET /v2 HTTP/1.1\r\nEndless: ")
            with pytest.raises(ConnectionError):
                for _ in range(1000):
                    client.sendall(b"a" * 65536)


def test_other_refusals(served):
    infer = "/v2/models/m/infer"
    assert_refused(served.http.post(infer, content=b"{}", headers={HEADER_LENGTH: "9"}), 400, HEADER_LENGTH)
    asked = {"inputs": [TEXT_INPUT], "outputs": [{"name": "logits"}]}
    assert_refused(served.http.post(infer, json=asked), 400, "only label, score")
    assert_refused(served.post("m", *["a"] * 10_001), 413, "limit is 10,000")
    assert_refused(served.post("m", "a", "a" * 1_000_001), 400, "Input 2: this row is longer")
    assert_refused(served.post("m", *["a" * 900_000] * 5), 413, "4,500,000 characters")
    assert_refused(served.post("m", {"text": ["a"]}), 400, "Give a string")
    assert_refused(served.post("qa", {"question": "which"}), 400, "no 'context'")
    assert_refused(served.post("chta", "a"), 404, "Did you mean 'chat'")
    assert_refused(served.http.get("/v2/models/m/versions/2"), 404, "only 1")
    assert_refused(served.http.get(infer), 405, "GET")
    assert_refused(served.http.get("/v1/embeddings"), 404, "lists the routes")
    assert_refused(
        served.http.post("/v2/repository/models/m/load", json={"parameters": {"file:1/x": ""}}),
        400,
        "own repository",
    )
    assert_refused(
        served.http.post("/v2/repository/models/m/unload", headers={"Origin": "http://other.test"}),
        403,
        "another site",
    )


@pytest.mark.parametrize(
    ("changes", "param", "words"),
    [
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "narrator", "content": "a"}]}, "messages", "Use system, user"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages", "not text"),
        ({"messages": [{"role": "user", "content": "cat " * 500}]}, "messages", "room for 400"),
        ({"temprature": 1}, "temprature", "Did you mean 'temperature'"),
        ({"temperature": 3}, "temperature", "2"),
        ({"response_format": {"type": "json_object"}}, "response_format", "Only text"),
        ({"logit_bias": {"99999": 1}}, "logit_bias", "99999"),
        ({"tool_choice": "required"}, "tool_choice", "not among the tools"),
        ({"model": "m"}, "model", "/models/m/predict"),
    ],
)
def test_chat_refuses_what_it_cannot_honour(served, changes, param, words):
    answer = served.http.post("/v1/chat/completions", json=GREETING | changes)
    assert_refused(answer, 400, words)
    assert answer.json()["error"]["param"] == param


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "role", "function", "content"]), inner)
    ),
    max_leaves=5,
)
TOOL = {"type": "function", "function": {"name": "f"}}
CHAT_FIELDS = {
    "tools": [TOOL],
    "tool_choice": "auto",
    "stop": ["x"],
    "seed": 1,
    "temperature": 1,
    "top_p": 1,
    "top_k": 3,
}
WHOLE = [
    (
        "/v2/models/m/infer",
        {"id": "a", "inputs": [TEXT_INPUT], "outputs": [{"name": "label", "parameters": {}}]},
    ),
    ("/v2/models/qa/infer", {"inputs": [IDS, MASK | {"data": [1, 1, 0]}], "parameters": {}}),
    ("/models/qa/predict", {"inputs": [{"id": "1", "question": "which", "context": "a cat"}]}),
    ("/models/ner/predict", {"inputs": [{"tokens": ["a", "cat"]}]}),
    ("/v1/chat/completions", GREETING | CHAT_FIELDS | {"logit_bias": {"9": 1}}),
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(WHOLE), VALUES, st.randoms())
def test_no_value_anywhere_is_the_servers_fault(served, case, value, random):
    path, body = case[0], json.loads(json.dumps(case[1]))

    def places(owner):
        for key, item in owner.items() if isinstance(owner, dict) else enumerate(owner):
            yield from [(owner, key)] * (key != "max_tokens")
            yield from places(item) if isinstance(item, dict | list) else ()

    owner, key = random.choice(list(places(body)))
    owner[key] = value
    assert served.http.post(path, content=json.dumps(body)).status_code < 500
