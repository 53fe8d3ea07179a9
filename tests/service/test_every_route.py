"""Built from the OpenAPI document, so that a new route is tried without anyone adding it here."""

import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.service.bench import Caller, whole_path

OPEN = {"/healthz", "/readyz", "/metrics", "/notebooks.zip", "/tao_api_notebooks.zip"}
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 5))
UNLISTED = ("specs", "blobs", "served", "files", "uploads", "tuned")
ROLES = ["viewer", "member", "admin"]
FOR_ADMINS = r"/audit|/webhooks|(POST|PATCH|DELETE) \S*/(org|members|credentials)"


@pytest.fixture
def world(make_bench, database, site):
    return furnished(make_bench(database=database, allow_address=[site.address]), site)


def furnished(bench, site):
    """An organisation with one of everything, by the name of the path that leads to it."""
    owner = bench.org("owner")
    job = owner.finished_job({"data.jsonl": b"secret"})
    deployment = owner.post("/deployments", {"name": "theirs", "model": job})["id"]
    owner.submit()
    (worker,) = bench.schedule()
    tasks = [{"name": "theirs", "action": "inspect", "inputs": [{"dataset": {"name": "data"}}]}]
    workflow = owner.post("/workflows", {"workflow": {"name": "theirs", "tasks": tasks}})["id"]
    owner.post(f"/workflows/{workflow}/cancel")
    ids = {
        "specs": "train",
        "workflows": workflow,
        "jobs": job,
        "datasets": owner.dataset,
        "models": owner.post("/models", {"name": "theirs", "job": job})["id"],
        "deployments": deployment,
        "members": owner.post("/members", {"name": "theirs", "role": "member"})["id"],
        "keys": owner.post("/keys", {"member": "theirs"})["id"],
        "credentials": owner.post(
            "/credentials", {"name": "theirs", "kind": "https", "url": site.url, "token": "secret"}
        )["id"],
        "webhooks": owner.post("/webhooks", {"url": site.url})["id"],
        "blobs": worker.assignment["inputs"]["data"][0]["blob"],
    }
    upload = {"filename": "a.jsonl", "bytes": 1, "mime_type": "text/plain", "purpose": "fine-tune"}
    ids |= {
        "files": owner.dataset,
        "uploads": owner.post("/v1/uploads", upload)["id"],
        "tuned": owner.get(f"/v1/fine_tuning/jobs/{job}")["fine_tuned_model"],
    }
    worker.replica = bench.replica_of(deployment)
    return bench, owner, worker, ids | {"served": worker.replica.get("/replica")["files"][0]["blob"]}


def operations(bench, ids):
    for template, methods in bench.app.openapi()["paths"].items():
        path = re.sub(
            r"(\w+)/\{\w+\}",
            lambda found: f"{found[1]}/{ids[found[1]]}",
            template.replace("{path}", "data.jsonl"),
        )
        path = path.replace(f"replica/blobs/{ids['blobs']}", f"replica/blobs/{ids['served']}")
        path = path.replace(ids["models"], ids["tuned"]) if path.startswith("/v1/") else path
        for method, operation in methods.items():
            if template not in OPEN:
                yield method.upper(), template, path.removeprefix("/api/v1"), operation["x-role"]


def test_no_route_is_left_out_of_the_document(make_bench):
    bench = make_bench()
    hidden = {getattr(route, "path", None) for route in bench.app.routes} - {None}
    hidden = {path.replace(":path", "") for path in hidden} - bench.app.openapi()["paths"].keys()
    assert hidden == {
        "/",
        "/console/{path}",
        "/openapi.json",
        "/swagger",
        "/redoc",
        "/docs/oauth2-redirect",
        "/static-offline-docs",
    }
    assert {bench.http.get(path).status_code for path in OPEN} == {200}


def test_every_route_needs_the_right_kind_of_key(world):
    bench, owner, worker, ids = world
    for method, _, path, role in operations(bench, ids):
        assert bench.http.request(method, whole_path(path), content=b"{not json").status_code == 401, (
            method,
            path,
        )
        others = {"member": owner, "worker": worker, "replica": worker.replica}
        del others["member" if role in ROLES else role]
        for wrong in (Caller(bench, "tun_unknown"), *others.values()):
            assert wrong.refusal(method, path, {})[0] == 401, (method, path)


def test_every_route_refuses_too_low_a_role(world):
    bench, owner, _, ids = world
    callers = {role: owner.member(role, role) for role in ROLES[:-1]}
    for method, template, path, role in operations(bench, ids):
        if role not in ROLES:
            continue
        assert method == "GET" or role != "viewer", template
        assert role == "admin" or not re.search(FOR_ADMINS, f"{method} {template}"), template
        for lower in ROLES[: ROLES.index(role)]:
            assert callers[lower].refusal(method, path, {})[0] == 403, (method, path, lower)


def test_every_route_hides_another_tenants_things(world):
    bench, owner, worker, ids = world
    stranger = bench.org("stranger")
    theirs = stranger.post("/deployments", {"name": "own", "model": stranger.finished_job()})["id"]
    stranger.submit()
    (their_worker,) = bench.schedule()
    callers = {"worker": (worker, their_worker), "replica": (worker.replica, bench.replica_of(theirs))}
    everything = [f"/{name}" for name in ids if name not in UNLISTED]
    everything += ["/v1/files", "/v1/fine_tuning/jobs", "/v1/models"]
    before = [owner.get(path) for path in everything]
    for method, template, path, role in operations(bench, ids):
        insider, outsider = callers.get(role, (owner, stranger))
        if "{" in template and "/specs" not in template:
            body = (
                ({"role": "admin"} if "/members" in path else {"replicas": 0}) if method == "PATCH" else None
            )
            body = {"part_ids": ["any"]} if path.endswith("/complete") else body
            status, detail = outsider.refusal(method, path, body)
            absent = outsider.refusal(method, re.sub(r"_[0-9a-f]{24}", "_" + "0" * 24, path), body)[1]
            assert (status, re.sub(r"_[0-9a-f]{24}", "_" + "0" * 24, detail)) == (404, absent), (method, path)
            assert method != "GET" or insider.send(method, path).is_success, path
        elif method == "GET":
            text = outsider.send(method, path).text
            assert not any(one in text for name, one in ids.items() if name != "specs"), path
    assert before == [owner.get(path) for path in everything]


def test_no_body_or_filter_reaches_another_tenants_things(world, site):
    bench, _, _, ids = world
    stranger = bench.org("stranger")
    job = {"action": "train", "dataset": stranger.dataset}
    requests = [
        *(
            ("/jobs", job | {key: ids[kind]})
            for key in ("dataset", "eval_dataset")
            for kind in ("datasets", "jobs")
        ),
        *(("/jobs", job | {"spec": {"model": name}}) for name in (ids["models"], ids["jobs"], "theirs:1")),
        ("/jobs", job | {"parent": ids["jobs"]}),
        ("/models", {"name": "x", "job": ids["jobs"]}),
        *(("/deployments", {"name": "x", "model": name}) for name in (ids["models"], ids["jobs"], "theirs")),
        ("/keys", {"member": ids["members"]}),
        *(
            (path, {"name": "x", "url": site.url, "credential": ids["credentials"]})
            for path in ("/datasets", "/models")
        ),
    ]
    assert [stranger.refusal("POST", path, body)[0] for path, body in requests] == [404] * len(requests)
    assert (
        stranger.refusal("PATCH", "/org", {"artifacts_url": "s3://b", "artifacts_credential": "theirs"})[0]
        == 404
    )
    tuning = {"model": "smollm2-135m", "training_file": stranger.dataset}
    for field, theirs in [
        *((field, ids["files"]) for field in ("training_file", "validation_file")),
        *(("model", ids[kind]) for kind in ("tuned", "models", "jobs")),
    ]:
        status, words = stranger.refusal("POST", "/v1/fine_tuning/jobs", tuning | {field: theirs})
        assert status in (400, 404) and re.search("There is no|is not available", words)
    assert stranger.refusal("POST", "/v1/chat/completions", {"model": ids["tuned"]})[0] == 404
    for path in ("", "/content"):
        assert stranger.refusal("GET", f"/v1/files/results-{ids['jobs']}{path}")[0] == 404
    assert stranger.get("/v1/files", purpose="fine-tune-results")["data"] == []
    assert stranger.get("/jobs", dataset=ids["datasets"])["data"] == []
    stranger.submit()
    assert (
        bench.schedule()[0].refusal("PUT", "/attempt/checkpoint", {"step": 1, "files": {"x": ids["blobs"]}})[
            0
        ]
        == 409
    )


def _is_a_number(part):
    return isinstance(part, tuple) and isinstance(part[-1], int | float)


def sender(bench, owner, worker, ids):
    """A function that sends a generated case, and the statuses that it has got."""
    real = {(method, template): path for method, template, path, _ in operations(bench, ids)}
    tried = []

    def send(operation, case):
        request = case.as_transport_kwargs(base_url="http://testserver")
        caller = {"attempt": worker, "replica": worker.replica}.get(
            [*operation.path.split("/"), "", ""][3], owner
        )
        if len(tried) % 2 and (path := real.get((operation.method.upper(), operation.path))):
            request["url"] = whole_path(path)
        query = {name: value for name, value in (request.get("params") or {}).items() if name != "follow"}
        query |= (
            {"wait": 0}
            if re.search(
                r"/events$|/deployments/.*/logs$|POST.*/(datasets|models)$",
                f"{request['method']} {operation.path}",
            )
            else {}
        )
        headers = {
            name: value.encode("latin-1")
            for name, value in request["headers"].items()
            if name.lower() != "authorization"
        }
        body = {name: request[name] for name in ("json", "files") if request.get(name) is not None}
        if isinstance(parts := body.get("files"), list):  # A form has only text.
            body["files"] = [
                (name, (None, str(one[-1])) if _is_a_number(one) else one) for name, one in parts
            ]
        body |= (
            {"data" if isinstance(request["data"], dict) else "content": request["data"]}
            if request.get("data")
            else {}
        )
        response = bench.http.request(
            request["method"],
            request["url"],
            params=query,
            headers=headers | {"Authorization": f"Bearer {caller.key}"},
            **body,
        )
        tried.append(response.status_code)
        assert response.status_code < 500, (request, response.text)

    return send, tried


def test_schemathesis_finds_no_server_error(make_bench, postgres, site, tmp_path, monkeypatch):
    """No chore runs here and no name is looked up, so a generated address is never called."""
    senders = []  # Making a case costs more than answering it, so each goes to both databases.
    for name, database in {"sqlite": None, "postgresql": postgres.new_database()}.items():
        bench = make_bench(home=tmp_path / name, database=database, allow_address=[site.address])
        senders.append(sender(*furnished(bench, site)))
        monkeypatch.setattr(bench.state.egress.guard, "resolve", lambda *_: [])
    schema = schemathesis.openapi.from_dict(bench.app.openapi())
    options = {
        "deadline": None,
        "database": None,
        "suppress_health_check": list(HealthCheck),
        "phases": [Phase.generate],
    }

    found = [result.ok() for result in schema.get_all_operations()]
    # What deletes or ends something comes last, so that the others have something to work on.
    for operation in sorted(found, key=lambda one: one.method == "delete" or one.path.endswith("/end")):
        for mode in schemathesis.GenerationMode:
            if mode.is_negative and not (operation.body or operation.query):
                continue

            @seed(0)
            @settings(max_examples=EXAMPLES, **options)
            @given(operation.as_strategy(generation_mode=mode))
            def generated(case):
                for send, _ in senders:
                    send(case.operation, case)

            generated()
    for _, tried in senders:
        assert {200, 201, 204, 404, 422} <= set(tried)
