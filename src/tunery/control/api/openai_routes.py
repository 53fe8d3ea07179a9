"""OpenAI's files, uploads, fine-tuning jobs and models, under /v1."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Header, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from tunery.control.api import asset_routes, downloads, problems, waiting
from tunery.control.api import uploads as receiving
from tunery.control.api.guard import Room, ServerState, Who, needs, router
from tunery.control.errors import Conflict, Malformed
from tunery.control.files import intake, sets
from tunery.control.jobs import commands
from tunery.control.openai import files, history, jobs, models, submitting, uploads
from tunery.control.openai.shapes import FileFields, FineTuningRequest, Json, UploadEnding, UploadRequest
from tunery.control.store.rows import Paging
from tunery.specs.service.assets import DatasetFields

routes = router("", "OpenAI's fine-tuning API", root="/v1")

_VIEWER, _MEMBER = needs("viewer"), needs("member")
_JOB = "/fine_tuning/jobs/{job_id}"
_SECONDS_TO_PAUSE = 120
_After = Annotated[str | None, Query(max_length=200, description="The last id of the page before.")]


def _paging(usual: int) -> Any:
    async def asked(limit: Annotated[int, Query(ge=1, le=1000)] = usual, after: _After = None) -> Paging:
        return Paging(limit, after)

    return Depends(asked)


_Twenty = Annotated[Paging, _paging(20)]
_Ten = Annotated[Paging, _paging(10)]


def _form(file: str, **fields: Json) -> Json:
    properties = {file: {"type": "string", "format": "binary"}, **fields}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return needs("member", body={"multipart/form-data": {"schema": schema}})


def _require_form(request: Request) -> None:
    if not receiving.is_form(request):
        raise Malformed("Send the file as a multipart form, as with curl -F.")


@routes.post("/files", openapi_extra=_form("file", purpose={"const": files.TO_TUNE}))
async def create_file(request: Request, state: ServerState, caller: Who) -> Json:
    """It becomes a dataset, which is checked meanwhile."""
    _require_form(request)
    room = await run_in_threadpool(sets.room_for, state, caller.org_id)
    with asset_routes.UPLOADS.counted(caller.org_id), state.scratch() as folder:
        arrivals, fields = await receiving.receive_form(request, folder, room, is_single=True)
        problems.parsed(FileFields, fields)
        return files.shown(
            await run_in_threadpool(intake.upload_dataset, state, caller, arrivals, DatasetFields())
        )


@routes.get("/files", openapi_extra=_VIEWER)
def list_files(
    state: ServerState,
    caller: Who,
    purpose: Annotated[str | None, Query(max_length=100)] = None,
    order: Literal["asc", "desc"] = "desc",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    after: _After = None,
) -> Json:
    with state.database.reading() as tx:
        return files.listed(tx, caller.org_id, purpose, order, after, limit)


@routes.get("/files/{file_id}", openapi_extra=_VIEWER)
def get_file(file_id: str, state: ServerState, caller: Who) -> Json:
    with state.database.reading() as tx:
        return files.one(tx, caller.org_id, file_id)


@routes.get("/files/{file_id}/content", openapi_extra=_VIEWER, **downloads.described(downloads.BYTES))
def get_file_content(file_id: str, state: ServerState, caller: Who) -> Response:
    """A dataset of several files comes as a zip."""
    with state.database.reading() as tx:
        if (curve := files.curve(tx, caller.org_id, file_id)) is not None:
            return Response(
                curve, headers=downloads.attachment(history.CURVE_FILE), media_type=downloads.BYTES
            )
        dataset = files.dataset(tx, caller.org_id, file_id)
        stored = sets.listed(tx, dataset.id)
    if not stored:
        raise Conflict(
            f"The content of {dataset.id} is not here. {dataset.error or 'It is still being copied.'}"
        )
    if len(stored) > 1:
        return downloads.all_files(state, caller.org_id, stored, dataset.name)
    return downloads.one_file(state, caller.org_id, stored, stored[0].path)


@routes.delete("/files/{file_id}", openapi_extra=_MEMBER)
def delete_file(file_id: str, state: ServerState, caller: Who) -> Json:
    with state.database.writing(caller.org_id) as tx:
        return files.remove(tx, caller, file_id)


@routes.post("/uploads", openapi_extra=_MEMBER)
def create_upload(asked: UploadRequest, state: ServerState, caller: Who) -> Json:
    return uploads.begin(state, caller, asked)


@routes.post("/uploads/{upload_id}/parts", openapi_extra=_form("data"))
async def add_upload_part(upload_id: str, request: Request, state: ServerState, caller: Who) -> Json:
    room = await run_in_threadpool(uploads.room_for_part, state, caller.org_id, upload_id)
    _require_form(request)
    with asset_routes.UPLOADS.counted(caller.org_id), state.scratch() as folder:
        arrivals, _ = await receiving.receive_form(request, folder, room, "data", is_single=True)
        return await run_in_threadpool(uploads.add_part, state, caller.org_id, upload_id, *arrivals.values())


@routes.post("/uploads/{upload_id}/complete", openapi_extra=_MEMBER)
async def complete_upload(upload_id: str, asked: UploadEnding, state: ServerState, caller: Who) -> Json:
    with asset_routes.UPLOADS.counted(caller.org_id):
        return await run_in_threadpool(uploads.complete, state, caller, upload_id, asked)


@routes.post("/uploads/{upload_id}/cancel", openapi_extra=_MEMBER)
def cancel_upload(upload_id: str, state: ServerState, caller: Who) -> Json:
    with state.database.writing(caller.org_id) as tx:
        return uploads.cancel(tx, caller, upload_id)


@routes.post("/fine_tuning/jobs", openapi_extra=_MEMBER)
def create_fine_tuning_job(
    asked: FineTuningRequest,
    state: ServerState,
    caller: Who,
    room: Room,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=200, pattern="^[ -~]+$")] = None,
    x_stainless_retry_count: Annotated[str, Header(description="Above 0, it may have arrived before.")] = "0",
) -> Json:
    is_retry = x_stainless_retry_count.isdecimal() and bool(x_stainless_retry_count.strip("0"))
    job = submitting.submit(state, caller, asked, idempotency_key, is_retry, room.cluster)
    with state.database.reading() as tx:
        return jobs.shown(tx, job)


@routes.get("/fine_tuning/jobs", openapi_extra=_VIEWER)
def list_fine_tuning_jobs(
    request: Request,
    state: ServerState,
    caller: Who,
    paging: _Twenty,
    metadata: Annotated[Literal["null", ""] | None, Query(description="Or metadata[KEY]=VALUE.")] = None,
) -> Json:
    pairs = (
        (key.removeprefix("metadata["), value) for key, value in request.query_params.items() if "[" in key
    )
    wanted = {key[:-1]: value for key, value in pairs}
    with state.database.reading() as tx:
        return jobs.listed(tx, caller.org_id, paging, wanted or (None if metadata is None else {}))


@routes.get(_JOB, openapi_extra=_VIEWER)
def get_fine_tuning_job(job_id: str, state: ServerState, caller: Who) -> Json:
    with state.database.reading() as tx:
        return jobs.shown(tx, jobs.find(tx, caller.org_id, job_id))


@routes.get(f"{_JOB}/events", openapi_extra=_VIEWER)
def list_fine_tuning_events(job_id: str, state: ServerState, caller: Who, paging: _Twenty) -> Json:
    with state.database.reading() as tx:
        return history.listed_events(tx, jobs.find(tx, caller.org_id, job_id), paging)


@routes.get(f"{_JOB}/checkpoints", openapi_extra=_VIEWER)
def list_fine_tuning_checkpoints(job_id: str, state: ServerState, caller: Who, paging: _Ten) -> Json:
    with state.database.reading() as tx:
        return history.listed_checkpoints(tx, jobs.find(tx, caller.org_id, job_id), paging)


@routes.post(f"{_JOB}/cancel", openapi_extra=_MEMBER)
def cancel_fine_tuning_job(job_id: str, state: ServerState, caller: Who) -> Json:
    return _apply(job_id, state, caller, "cancel")


@routes.post(f"{_JOB}/pause", openapi_extra=_MEMBER)
def pause_fine_tuning_job(job_id: str, state: ServerState, caller: Who) -> Json:
    """Once it has saved, its `status` is queued and its `tunery_status` paused."""
    return _apply(job_id, state, caller, "pause")


@routes.post(f"{_JOB}/resume", openapi_extra=_MEMBER)
async def resume_fine_tuning_job(job_id: str, state: ServerState, caller: Who) -> Json:
    """Waits for one that is still saving, since the client's statuses cannot tell when that is."""

    def look() -> Json:
        return get_fine_tuning_job(job_id, state, caller)

    await waiting.until(
        state, caller.org_id, look, lambda job: job["tunery_status"] != "pausing", _SECONDS_TO_PAUSE
    )
    return await run_in_threadpool(_apply, job_id, state, caller, "resume")


def _apply(job_id: str, state: ServerState, caller: Who, command: str) -> Json:
    with state.database.writing(caller.org_id) as tx:
        return jobs.shown(tx, commands.apply(tx, caller, jobs.find(tx, caller.org_id, job_id).id, command))


@routes.get("/models", openapi_extra=_VIEWER)
def list_openai_models(state: ServerState, caller: Who) -> Json:
    with state.database.reading() as tx:
        return {"object": "list", "data": models.listed(state, tx, caller.org_id)}


@routes.get("/models/{name}", openapi_extra=_VIEWER)
def get_openai_model(name: str, state: ServerState, caller: Who) -> Json:
    with state.database.reading() as tx:
        return models.one(state, tx, caller.org_id, name)


@routes.delete("/models/{name}", openapi_extra=_MEMBER)
def delete_openai_model(name: str, state: ServerState, caller: Who) -> Json:
    with state.database.writing(caller.org_id) as tx:
        return models.remove(tx, caller, name)
