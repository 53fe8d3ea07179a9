"""Puts the routes together, and describes them."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from tunery.control.api import (
    account_routes,
    asset_routes,
    console,
    deployment_routes,
    forwarding,
    inference_routes,
    job_routes,
    open_routes,
    openai_routes,
    problems,
    worker_routes,
    workflow_routes,
)
from tunery.control.api.guard import Service
from tunery.control.api.observing import Observer
from tunery.specs.service.base import Problem

_ROUTERS = (
    *(job_routes.catalogue, job_routes.specs, job_routes.pools, job_routes.jobs),
    *(asset_routes.datasets, asset_routes.models),
    *(workflow_routes.routes, forwarding.routes),
    *(deployment_routes.routes, inference_routes.routes, openai_routes.routes),
    *(account_routes.routes, open_routes.routes, worker_routes.routes, worker_routes.for_replicas),
)
_DESCRIPTION = (
    "Upload a dataset, submit a job, follow it, and download its files. "
    "Send `Authorization: Bearer KEY`; the key decides the organisation. "
    "Deployments answer the same keys in OpenAI's protocol under `/v1`, in Triton's under `/v2`, "
    "and at `POST /models/{name}/predict`."
)


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="tunery",
        version=version("tunery"),
        description=_DESCRIPTION,
        docs_url="/swagger",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for routes in _ROUTERS:
        app.include_router(routes)
    app.add_api_route("/", console.get_page, include_in_schema=False)
    app.add_api_route("/console/{path:path}", console.get_file, include_in_schema=False)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _answer)
    app.add_middleware(Observer)
    generate = app.openapi
    app.openapi = lambda: app.openapi_schema or _completed(generate())  # type: ignore[method-assign]
    return app


async def _answer(request: Request, error: Exception) -> Response:
    return problems.answer(error, request.scope["path"])


def _completed(document: dict[str, Any]) -> dict[str, Any]:
    components = document["components"]
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    components["schemas"]["Problem"] = Problem.model_json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    problem = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for path, operation in (
        (path, one) for path, methods in document["paths"].items() for one in methods.values()
    ):
        content = {"application/json": {"schema": {"type": "object"}}} if path.startswith("/v1/") else problem
        operation["responses"].pop("422", None)
        operation["responses"]["4XX"] = {"description": "Refused, with the reason", "content": content}
        operation["responses"]["5XX"] = {"description": "An outage", "content": content}
    return document
