"""A WebSocket that carries one TCP connection to a port of a running command."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Path, WebSocket, WebSocketDisconnect
from starlette.concurrency import run_in_threadpool

from tunery.control.accounts.callers import Caller
from tunery.control.api import problems
from tunery.control.api.guard import Service, admit, require_storable
from tunery.control.api.in_flight import InFlight
from tunery.control.errors import Conflict
from tunery.control.state import log
from tunery.control.workflows import meeting

routes = APIRouter()
_CONNECTIONS = InFlight(128, "forwarded connections")
_CONNECT_SECONDS, _KEY_SECONDS = 15, 30


@routes.websocket("/api/v1/jobs/{job_id}/ports/{port}")
async def forward(socket: WebSocket, job_id: str, port: Annotated[int, Path(ge=1, le=65_535)]) -> None:
    """A port may lead to a shell, so it takes a member. A text message says that the client sends no more."""
    try:
        caller = await run_in_threadpool(admit, socket, "member")
        assert isinstance(caller, Caller)
        require_storable(job_id)
        with _CONNECTIONS.counted(caller.org_id):
            reader, writer = await _connect(socket.app.state.service, caller, job_id, port)
            log.info("port forwarded", extra={"job": job_id, "port": port, "org": caller.org_id})
            try:
                await socket.accept()
                await _carry(socket, reader, writer)
            finally:
                writer.close()
    except Exception as error:  # noqa: BLE001 - the boundary of a request
        await socket.send_denial_response(problems.answer(error, socket.scope["path"]))


async def _connect(
    service: Service, caller: Caller, job_id: str, port: int
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    door, key = await run_in_threadpool(
        meeting.door_of, service.state, caller.org_id, job_id, service.backend.pool
    )
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(str(door.host), door.port)
            writer.write(f"{key} {port}\n".encode())
            answer = await reader.readline()
    except (OSError, ValueError):
        raise Conflict("The task's worker cannot be reached. It may have ended.") from None
    if answer != b"\n":
        writer.close()
        raise Conflict(f"Nothing in the task listens on port {port}.")
    return reader, writer


async def _carry(socket: WebSocket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def inward() -> None:
        while (message := await socket.receive())["type"] == "websocket.receive":
            if message.get("bytes") is None:
                writer.write_eof()
            else:
                writer.write(message["bytes"])
                await writer.drain()

    async def outward() -> None:
        while chunk := await reader.read(1 << 16):
            await socket.send_bytes(chunk)

    async def while_admitted() -> None:
        while True:
            await asyncio.sleep(_KEY_SECONDS)
            await run_in_threadpool(admit, socket, "member")

    flows = [asyncio.create_task(flow()) for flow in (inward, outward, while_admitted)]
    try:
        await asyncio.wait(flows, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for flow in flows:
            flow.cancel()
        await asyncio.gather(*flows, return_exceptions=True)
    with suppress(RuntimeError, WebSocketDisconnect):
        await socket.close()
