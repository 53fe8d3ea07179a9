"""OpenAI's and Triton's protocols and the plain route, in which a deployment's name is the model's."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from tunery.control.accounts.callers import Caller
from tunery.control.api import relay, waiting
from tunery.control.api.guard import Service, admit, read_body, require_storable
from tunery.control.api.in_flight import InFlight
from tunery.control.deployments import figures, routing
from tunery.control.deployments.routing import Target
from tunery.control.errors import Conflict, Forbidden, Loading, Malformed, NotFound, Unavailable
from tunery.control.openai import models as openai_models
from tunery.control.store.rows import Row
from tunery.specs.transcription import form_in

routes = APIRouter(include_in_schema=False)

_MOST_BYTES = 16 << 20
_TOO_LARGE = f"A request may have {_MOST_BYTES >> 20} MB. Send fewer inputs at a time."
_REQUESTS = InFlight(256, "requests to deployments")
_SECONDS_TO_LOAD = 570
"""OpenAI's client waits for 600."""
_EXTENSIONS = ("binary_tensor_data", "model_configuration", "statistics")
_MODEL, _VERSION = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"


@routes.post("/v1/completions")
@routes.post("/v1/chat/completions")
async def complete(request: Request) -> Response:
    caller = await run_in_threadpool(_admit, request)
    body = await _body(request, caller)
    name = await run_in_threadpool(_model_named_in, body)
    with _REQUESTS.counted(caller.org_id):
        look, state = partial(_targets_once_loaded, request, caller, name), _service(request).state
        targets = await waiting.until(state, caller.org_id, look, bool, _SECONDS_TO_LOAD)
    targets = targets or await run_in_threadpool(_targets, request, caller, name)
    return _relay(request, caller, name, targets, body)


@routes.post("/v1/audio/transcriptions")
async def transcribe(request: Request) -> Response:
    caller = await run_in_threadpool(_admit, request)
    body = await _body(request, caller)
    fields = await run_in_threadpool(form_in, body, request.headers.get("content-type", ""))
    if not (name := fields.get("model", b"").decode(errors="replace")):
        raise Malformed("The request names no model. Give a deployment's name as `model`.")
    return _relay(request, caller, name, await run_in_threadpool(_targets, request, caller, name), body)


@routes.get("/v2")
def describe_server(request: Request) -> Any:
    _admit(request)
    return {"name": "tunery", "version": version("tunery"), "extensions": _EXTENSIONS}


@routes.get("/v2/health/live")
@routes.get("/v2/health/ready")
async def check_inference_health() -> Response:
    """Of the service, and so with no key. Each deployment has its own /ready."""
    return Response()


@routes.post("/v2/repository/index")
async def list_repository(request: Request) -> Any:
    found = await run_in_threadpool(_catalogue, request)
    asked = _parsed(await read_body(request, _MOST_BYTES, _TOO_LARGE) or b"{}")
    entries = map(_as_index_entry, found)
    return [entry for entry in entries if entry["state"] == "READY" or not asked.get("ready")]


@routes.post("/v2/repository/models/{name}/load")
@routes.post("/v2/repository/models/{name}/unload")
def refuse_loading(request: Request) -> None:
    _admit(request)
    raise Forbidden(
        "Models are not loaded or unloaded here. Use `tunery deployments`, or /api/v1/deployments."
    )


@routes.get("/v2/models/stats")
async def get_all_statistics(request: Request) -> Response:
    models = []
    for deployment in await run_in_threadpool(_catalogue, request):
        with suppress(NotFound, Conflict, Unavailable):
            targets = await run_in_threadpool(_targets, request, request.state.caller, deployment.name)
            answers = await _service(request).upstream.ask_each(targets, "/v2/models/stats")
            models += [
                model for one in answers.values() if one.is_success for model in one.json()["model_stats"]
            ]
    return JSONResponse({"model_stats": figures.joined_statistics(models)})


@routes.get(f"{_MODEL}/stats")
@routes.get(f"{_VERSION}/stats")
async def get_statistics(request: Request, name: str) -> Response:
    _, targets = await run_in_threadpool(_admit_to, request, name)
    answers = (await _service(request).upstream.ask_each(targets, _path(request))).values()
    for refusal in (one for one in answers if one.is_client_error):
        return Response(refusal.content, refusal.status_code, media_type="application/json")
    if not (models := [model for one in answers if one.is_success for model in one.json()["model_stats"]]):
        raise Unavailable("No replica answered. Try again.")
    return JSONResponse({"model_stats": figures.joined_statistics(models)})


async def pass_on(request: Request, name: str) -> Response:
    caller, targets = await run_in_threadpool(_admit_to, request, name)
    return _relay(request, caller, name, targets, await _body(request, caller))


# Only these reach a replica, so nothing that `tunery serve` gains is open to tenants by accident.
routes.add_api_route("/models/{name}/predict", pass_on, methods=["POST"])
for _model in (_MODEL, _VERSION):
    routes.add_api_route(f"{_model}/infer", pass_on, methods=["POST"])
    for _part in ("", "/config", "/ready"):
        routes.add_api_route(_model + _part, pass_on, methods=["GET"])


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _admit(request: Request) -> Caller:
    """A viewer may ask a model, as they may download it."""
    caller = request.state.caller = admit(request, "viewer")
    assert isinstance(caller, Caller)
    return caller


def _admit_to(request: Request, name: str) -> tuple[Caller, list[Target]]:
    caller = _admit(request)
    return caller, _targets(request, caller, name)


def _catalogue(request: Request) -> list[Row]:
    return routing.catalogue(_service(request).state, _admit(request).org_id)


def _targets(request: Request, caller: Caller, name: str) -> list[Target]:
    require_storable(name)
    service = _service(request)
    return routing.targets(service.state, service.backend.pool, caller.org_id, name)


def _targets_once_loaded(request: Request, caller: Caller, name: str) -> list[Target]:
    """None while a tuned model is being loaded."""
    try:
        return _targets(request, caller, name)
    except Loading:
        return []
    except NotFound:
        service = _service(request)
        openai_models.load(service.state, caller, name, service.backend.capacity())
        return []


def _model_named_in(body: bytes) -> str:
    if not isinstance(name := _parsed(body).get("model"), str):
        raise Malformed("The request names no model. Give a deployment's or a tuned model's name as `model`.")
    return name


def _parsed(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(body), dict):
            return fields
    raise Malformed("The request is not a JSON object. Send one, uncompressed.")


async def _body(request: Request, caller: Caller) -> bytes:
    with _REQUESTS.counted(caller.org_id):
        return await read_body(request, _MOST_BYTES, _TOO_LARGE)


def _path(request: Request) -> str:
    """Written anew from the route, since a version such as `..` would otherwise lead to another."""
    if not request.path_params.get("version", "1").isdigit():
        raise NotFound("version", request.path_params["version"], "A deployment has only the version 1.")
    parts = {key: quote(value, safe="") for key, value in request.path_params.items()}
    return str(request.scope["route"].path.format(**parts))


def _relay(request: Request, caller: Caller, name: str, targets: Sequence[Target], body: bytes) -> Response:
    headers = {key: request.headers[key] for key in relay.REQUEST_HEADERS if key in request.headers}
    call = relay.Call(request.method, _path(request), headers, body)
    look_again = partial(run_in_threadpool, _targets, request, caller, name)
    return relay.Relay(
        _service(request).upstream, call, targets, look_again, _REQUESTS.counted(caller.org_id)
    )


def _as_index_entry(deployment: Row) -> dict[str, str]:
    state = {"ready": "READY", "updating": "READY", "starting": "LOADING"}.get(
        deployment.status, "UNAVAILABLE"
    )
    reason = deployment.status if state == "UNAVAILABLE" else ""
    return {"name": deployment.name, "version": "1", "state": state, "reason": reason}
