"""What stands between a client and the replicas. Each replica is a small site that records its calls."""

import gzip
import json
import re
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.bench import Tenant
from tests.service.test_deployments import change, register
from tests.service.web import Site
from tests.services import free_port
from tunery.control.api import inference_routes

PREDICT, CHAT = "/models/router/predict", "/v1/chat/completions"
ASKED = {"model": "router"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def acme(make_bench):
    return make_bench().org("acme")


@pytest.fixture
def deploy(acme):
    """Gives a site for each replica."""
    with ExitStack() as stack:

        def make(replicas=1):
            register(acme)
            acme.post("/deployments", {"name": "router", "model": "router", "replicas": replicas})
            sites = {one: stack.enter_context(Site()) for one in acme.bench.supervise()}
            for replica, site in sites.items():
                site.replica = replica
                acme.bench.report(replica, url=site.url)
            return list(sites.values())

        yield make


def ask(tenant, method, path, headers=None, **options):
    headers = {"Authorization": f"Bearer {tenant.key}"} | (headers or {})
    return tenant.bench.http.request(method, path, headers=headers, **options)


def error_of(response):
    """Its words, if it has the shape that the path's protocol gives errors."""
    ((name, error),) = response.json().items()
    if response.url.path.startswith("/v1"):
        assert error.keys() == {"message", "type", "param", "code"}
        error = error["message"]
    assert (name, type(error)) == ("error", str)
    return error


def test_every_route_needs_a_key_and_hides_another_tenants_deployment(acme, deploy):
    (site,), stranger, viewer = deploy(), acme.bench.org("stranger"), acme.member("app", "viewer")
    for route in inference_routes.routes.routes:
        (method,), path = route.methods, route.path.format(name="router", version=1)
        keyless = acme.bench.http.request(method, path, json=ASKED)
        if "/health/" in path:
            assert keyless.status_code == 200
            continue
        assert (keyless.status_code, "API key" in error_of(keyless)) == (401, True), path
        body = {"data": ASKED, "files": {"file": b"a"}} if "/audio/" in path else {"json": ASKED}
        foreign = ask(stranger, method, path, **body)
        if re.search("/(un)?load$", path):
            assert (foreign.status_code, ask(acme, method, path).status_code) == (403, 403)
        elif "router" in path or path.endswith(("completions", "transcriptions")):
            kind = "model" if path.endswith("completions") else "deployment"
            assert (foreign.status_code, f"no {kind} 'router'" in error_of(foreign)) == (404, True), path
        else:
            assert (foreign.status_code, "router" in foreign.text) == (200, False), path
    assert site.calls == []
    site.pages[PREDICT] = 200, JSON, b"{}"
    assert ask(viewer, "POST", PREDICT).status_code == 200


def test_bodies_pass_unchanged_and_keys_do_not(acme, deploy):
    (site,), path, body = deploy(), "/v2/models/router/versions/1/infer", gzip.compress(bytes(range(256)))
    headers = {"Content-Encoding": "gzip", "Inference-Header-Content-Length": "7"}
    site.pages[path] = 200, headers | {"Set-Cookie": "a=b"}, body
    answer = ask(acme, "POST", path, headers | {"Cookie": "c=d", "Accept-Encoding": "gzip"}, content=body)
    assert (answer.content, answer.headers["inference-header-content-length"]) == (bytes(range(256)), "7")
    (call,) = site.calls
    assert (call.body, call.headers["content-encoding"], call.headers["accept-encoding"]) == (
        body,
        "gzip",
        "gzip",
    )
    assert call.headers["authorization"] == f"Bearer {acme.bench.replicas.running[site.replica].key}"
    assert ("cookie" in call.headers, "set-cookie" in answer.headers) == (False, False)


def test_what_cannot_be_answered_says_why_in_its_protocol(acme, deploy):
    (site,) = deploy()
    for method, path, options, status, words in [
        ("POST", CHAT, {"content": b"{oops"}, 400, "not a JSON object"),
        ("POST", CHAT, {"json": {"model": 3}}, 400, "names no model"),
        ("POST", CHAT, {"content": rb'{"model": "\u0000"}'}, 400, "NUL"),
        ("POST", PREDICT, {"content": bytes((16 << 20) + 1)}, 413, "16 MB"),
        ("GET", "/v2/models/router/versions/%2e%2e/config", {}, 404, "only the version 1"),
        ("GET", "/v2/models/router/trace/setting", {}, 404, "Check the address"),
        ("POST", "/v1/embeddings", {}, 404, "Check the address"),
    ]:
        answer = ask(acme, method, path, **options)
        assert (answer.status_code, words in error_of(answer)) == (status, True), answer.text
    assert site.calls == []
    for replicas, status, words in [
        (0, 409, "tunery deployments scale router 1"),
        (1, 503, "It is starting"),
    ]:
        change(acme, replicas=replicas)
        for answer in (ask(acme, "POST", path, json=ASKED) for path in (CHAT, PREDICT)):
            assert (answer.status_code, words in error_of(answer)) == (status, True)
            assert ("retry-after" in answer.headers) == (status == 503)


def test_another_server_passes_requests_on_to_shared_replicas(acme, deploy, make_bench):
    acme.bench.replicas.is_shared = True
    (site,) = deploy()
    site.pages[PREDICT] = 200, JSON, b'"from the first"'
    assert ask(Tenant(make_bench("there"), acme.key), "POST", PREDICT).json() == "from the first"


def test_a_request_goes_on_to_a_replica_that_can_answer(acme, deploy):
    good, busy, foreign, dead = deploy(4)
    good.pages[PREDICT], foreign.pages[PREDICT] = (200, JSON, b'"good"'), (401, JSON, b"{}")
    busy.pages[PREDICT] = 429, JSON | {"Retry-After": "3"}, b'{"error": "Full."}'
    nowhere = f"http://127.0.0.1:{free_port()}"
    acme.bench.sql("UPDATE replicas SET url = :url WHERE id = :id", url=nowhere, id=dead.replica)
    assert {ask(acme, "POST", PREDICT).json() for _ in range(40)} == {"good"}
    assert busy.calls and foreign.calls
    good.pages[PREDICT] = busy.pages[PREDICT]
    answer = ask(acme, "POST", PREDICT)
    assert (answer.status_code, answer.headers["retry-after"], error_of(answer)) == (429, "3", "Full.")


def test_a_request_that_ends_replicas_is_not_taken_to_all_of_them(acme, deploy):
    sites = deploy(3)
    for site in sites:
        site.pages[PREDICT] = 200, {"Content-Length": 100}, b"cut"
    answer = ask(acme, "POST", PREDICT)
    assert (answer.status_code, sum(len(site.calls) for site in sites)) == (503, 2)


def test_a_stream_that_is_cut_off_ends_with_an_error(acme, deploy):
    (site,) = deploy()
    headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", "Content-Length": None}
    site.pages[CHAT] = 200, headers, b"a\r\ndata: {}\n\n\r\n"
    first, last = re.findall("data: (.*)", ask(acme, "POST", CHAT, json=ASKED).text)
    assert (first, json.loads(last)["error"]["type"]) == ("{}", "server_error")


def test_the_figures_of_replicas_are_joined(acme, deploy):
    sites = deploy(2)
    for number, site in enumerate(sites, 1):
        batches = [{"batch_size": size, "compute_infer": {"count": 1}} for size in (1, number + 1)]
        counts = {
            "name": "router",
            "inference_count": number,
            "last_inference": number,
            "batch_stats": batches,
        }
        for path in ("/v2/models/router/stats", "/v2/models/stats"):
            site.pages[path] = 200, JSON, json.dumps({"model_stats": [counts]}).encode()
        text = f'# TYPE nv_inference_count counter\nnv_inference_count{{model="router"}} {number}\n'
        site.pages["/metrics"] = 200, {}, text.encode()
    batches = [{"batch_size": size, "compute_infer": {"count": 1 + (size == 1)}} for size in (1, 2, 3)]
    for path in ("/v2/models/router/stats", "/v2/models/stats"):
        assert ask(acme, "GET", path).json()["model_stats"] == [
            {"name": "router", "inference_count": 3, "last_inference": 2, "batch_stats": batches}
        ]
    text = acme.send("GET", "/deployments/router/metrics").text
    assert [line for line in text.splitlines() if not line.startswith("#")] == [
        f'nv_inference_count{{replica="{site.replica}",model="router"}} {number}'
        for number, site in enumerate(sites, 1)
    ]
    assert len(list(text_string_to_metric_families(text))) == 1
