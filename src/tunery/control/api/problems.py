"""Every failure, as application/problem+json; or, for a deployment's client, as its protocol has it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tunery.control.errors import Refusal
from tunery.control.logs import request_id
from tunery.control.state import log
from tunery.control.store.blobs import StorageOutage
from tunery.control.store.database import OUTAGES
from tunery.specs.errors import InputError
from tunery.specs.service.accounts import Quotas
from tunery.specs.service.base import NAME_PATTERN, Problem
from tunery.storage.files import is_disk_full
from tunery.storage.remote.access import Unreachable

Parsed = TypeVar("Parsed", bound=BaseModel)
MEDIA_TYPE = "application/problem+json"
_MOST_PROBLEMS = 5
_OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_NAME_RULE = "use up to 100 letters, digits, dots, hyphens and underscores, and begin with a letter or digit"
_MISPLACED = dict.fromkeys(("model", "task", "seed", "method", "train"), "; it belongs inside spec")
_MISPLACED |= dict.fromkeys(Quotas.model_fields, "; the operator sets quotas, with `tunery admin set-quota`")


@dataclass(frozen=True)
class _Failure:
    status: int
    detail: str
    headers: Mapping[str, str] | None = None


def answer(error: Exception, path: str) -> Response:
    failure = _failure(error)
    status, detail = failure.status, failure.detail.encode(errors="replace").decode()
    if path.startswith("/v1/"):
        status, headers = 400 if status == 422 else status, dict(failure.headers or {})
        if status in (409, 503) and "Retry-After" not in headers:  # The client would repeat it in vain.
            headers["x-should-retry"] = "false"
        return JSONResponse(as_openai_has_it(status, detail, error), status, headers)
    if f"{path}/".startswith(("/v2/", "/models/")):
        return JSONResponse({"error": detail}, status, failure.headers)
    body = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=detail, request_id=request_id.get() or ""
    )
    return Response(body.model_dump_json(), status, failure.headers, MEDIA_TYPE)


def as_openai_has_it(status: int, message: str, error: Exception | None = None) -> dict[str, Any]:
    kind = (
        "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    )
    param, code = (error.param, error.code) if isinstance(error, Refusal) else (None, None)
    if isinstance(error, RequestValidationError):
        param = next((".".join(map(str, one["loc"][1:]))[:200] or None for one in error.errors()), None)
    code = code or _OPENAI_CODES.get(status)
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def _failure(error: Exception) -> _Failure:
    if isinstance(error, Refusal):
        headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
        headers |= {"Retry-After": str(error.retry_after)} if error.retry_after else {}
        return _Failure(error.status, str(error), headers)
    if isinstance(error, InputError):
        return _Failure(422, str(error))
    if isinstance(error, RequestValidationError):
        return _Failure(422, explained(error.errors(), skip=1))
    if isinstance(error, HTTPException):
        return _Failure(
            error.status_code, f"{error.detail}. Check the address, and the ids in it.", error.headers
        )
    if isinstance(error, ClientDisconnect):
        return _Failure(400, "The request was cut short.")
    if is_disk_full(error):
        log.error("the disk is full")
        return _Failure(507, "The server's disk is full. Try again later, and tell its operator.")
    if isinstance(error, (Unreachable, *OUTAGES)):
        log.error("outage", extra={"error": str(error).partition("\n")[0]})
        part = "storage" if isinstance(error, StorageOutage) else "database"
        is_own = isinstance(error, (StorageOutage, *OUTAGES))
        return _Failure(
            503,
            f"The server's {part} is not answering. Try again." if is_own else str(error),
            {"Retry-After": "1"},
        )
    log.error("request failed", exc_info=error)
    return _Failure(500, "This is a fault in tunery. Its operator can find this request's id in the log.")


def parsed(kind: type[Parsed], content: object) -> Parsed:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise InputError(explained(error.errors(), skip=0)) from None


def explained(problems: Iterable[Mapping[str, Any]], skip: int) -> str:
    """Never with the value, which may be a secret."""
    sentences = []
    for problem in list(problems)[:_MOST_PROBLEMS]:
        place = ".".join(map(str, problem["loc"][skip:]))[:200] or "The request"
        reason = problem["msg"].removeprefix("Value error, ")[:300]
        if problem["type"] == "extra_forbidden":
            reason = f"there is no such field{_MISPLACED.get(place, '')}"
        elif problem["type"] == "string_pattern_mismatch":
            is_name = problem["ctx"]["pattern"] == NAME_PATTERN
            reason = _NAME_RULE if is_name else "it has a character, or a form, that is not allowed there"
        sentences.append(f"{place}: {reason}.")
    return " ".join(sentences)
