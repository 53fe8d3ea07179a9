"""What a worker calls, with a token that is good for one attempt; and a cluster's replica, for its model."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from tunery.control.api import downloads, uploads
from tunery.control.api.guard import LiveAttempt, OwnFleet, Room, ServerState, needs, router
from tunery.control.deployments import supplying
from tunery.control.errors import TooLarge
from tunery.control.files import sets
from tunery.control.jobs import attempts, children
from tunery.control.workflows import deploying, meeting
from tunery.specs.children import Child
from tunery.specs.service.attempts import (
    Assignment,
    Blob,
    Checkpoint,
    ChildReport,
    ChildReports,
    DeploymentNews,
    Door,
    Ending,
    GroupNews,
    Heartbeat,
    ModelToServe,
    Order,
    Reservation,
    StoredFile,
)

routes = router("/attempt", "Workers (internal)")
for_replicas = router("/replica", "Workers (internal)")
_WORKER, _REPLICA = needs("worker"), needs("replica")
_Key = Annotated[str, Query(max_length=100, description="What the job calls its child.")]


@routes.get("", openapi_extra=_WORKER)
def get_assignment(state: ServerState, attempt: LiveAttempt) -> Assignment:
    return attempts.assignment(state, attempt)


@routes.post("/heartbeat", openapi_extra=_WORKER)
def send_heartbeat(beat: Heartbeat, state: ServerState, attempt: LiveAttempt) -> Order:
    return attempts.heartbeat(state, attempt, beat)


@routes.post("/reservation", openapi_extra=_WORKER)
def reserve_memory(asked: Reservation, room: Room, state: ServerState, attempt: LiveAttempt) -> Order:
    return attempts.reserve(state, attempt, asked, room)


@routes.get("/blobs/{blob_id}", openapi_extra=_WORKER, **downloads.described(downloads.BYTES))
def get_blob(blob_id: str, state: ServerState, attempt: LiveAttempt) -> StreamingResponse:
    attempts.require_readable(state, attempt, blob_id)
    return StreamingResponse(downloads.content_of(state, attempt.org_id, blob_id), media_type=downloads.BYTES)


@routes.post(
    "/blobs",
    status_code=201,
    openapi_extra=needs("worker", body={downloads.BYTES: {"schema": {"type": "string", "format": "binary"}}}),
)
async def store_blob(request: Request, state: ServerState, attempt: LiveAttempt) -> Blob:
    room = await run_in_threadpool(sets.room_for, state, attempt.org_id)
    try:
        with state.scratch() as folder:
            arrival = await uploads.receive_file(request, folder / "blob", room)
            return await run_in_threadpool(sets.store, state, attempt.org_id, arrival, attempt.id)
    except TooLarge:
        await run_in_threadpool(attempts.drop_unnamed, state, attempt)
        raise


@routes.put("/checkpoint", status_code=204, openapi_extra=_WORKER)
def register_checkpoint(checkpoint: Checkpoint, state: ServerState, attempt: LiveAttempt) -> None:
    attempts.register_checkpoint(state, attempt, checkpoint)


@routes.post("/children", openapi_extra=_WORKER)
def start_child(child: Child, state: ServerState, attempt: LiveAttempt) -> ChildReport:
    return children.start(state, attempt, child)


@routes.get("/children", openapi_extra=_WORKER)
def look_at_children(
    room: Room,
    state: ServerState,
    attempt: LiveAttempt,
    key: Annotated[list[str], Query(max_length=100)],
) -> ChildReports:
    return children.reports(state, attempt, key, room)


@routes.get("/children/files", openapi_extra=_WORKER)
def list_files_of_child(key: _Key, state: ServerState, attempt: LiveAttempt) -> list[StoredFile]:
    return children.files_of(state, attempt, key)


@routes.delete("/children/files", status_code=204, openapi_extra=_WORKER)
def discard_child(
    key: _Key, state: ServerState, attempt: LiveAttempt, sparing: Annotated[str, Query(max_length=200)] = ""
) -> None:
    children.discard(state, attempt, key, sparing)


@routes.post("/group", openapi_extra=_WORKER)
def meet_group(state: ServerState, attempt: LiveAttempt) -> GroupNews:
    return meeting.meet_group(state, attempt)


@routes.put("/door", status_code=204, openapi_extra=_WORKER)
def register_door(door: Door, state: ServerState, attempt: LiveAttempt) -> None:
    meeting.register_door(state, attempt, door)


@routes.put("/deployment", openapi_extra=_WORKER)
def deploy_for_workflow(room: Room, state: ServerState, attempt: LiveAttempt) -> DeploymentNews:
    return deploying.begin(state, attempt, room)


@routes.get("/deployment", openapi_extra=_WORKER)
def look_at_deployment(state: ServerState, attempt: LiveAttempt) -> DeploymentNews:
    return deploying.look(state, attempt)


@routes.post("/end", status_code=204, openapi_extra=_WORKER)
def end_attempt(ending: Ending, state: ServerState, attempt: LiveAttempt) -> None:
    attempts.end(state, attempt, ending)


@for_replicas.get("", openapi_extra=_REPLICA)
def get_model_to_serve(state: ServerState, fleet: OwnFleet) -> ModelToServe:
    return supplying.model_of(state, fleet)


@for_replicas.get("/blobs/{blob_id}", openapi_extra=_REPLICA, **downloads.described(downloads.BYTES))
def get_blob_to_serve(blob_id: str, state: ServerState, fleet: OwnFleet) -> StreamingResponse:
    supplying.require_readable(state, fleet, blob_id)
    return StreamingResponse(downloads.content_of(state, fleet.org_id, blob_id), media_type=downloads.BYTES)
