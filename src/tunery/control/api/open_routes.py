"""The routes that need no key. None tells anything about a tenant."""

import io
import zipfile
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST
from sqlalchemy import select

from tunery.control import metrics
from tunery.control.api import downloads
from tunery.control.api.guard import ServerState
from tunery.control.store.blobs import MARK, StorageOutage
from tunery.control.store.schema import installation
from tunery.storage.remote.access import Unreachable

routes = APIRouter(tags=["Operations"])
_NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@routes.get("/healthz")
async def check_health() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@routes.get("/readyz")
def check_readiness(state: ServerState) -> dict[str, str]:
    """The database and the storage answer too."""
    if state.stopping.is_set():
        raise Unreachable("The server is stopping.")
    with state.database.reading() as tx:
        tx.execute(select(installation.c.id)).one()
    if not state.blobs.holds(MARK):
        raise StorageOutage("The storage has lost this installation's files.")
    return {"status": "ok"}


@routes.get("/metrics", **downloads.described("text/plain"))
def get_metrics(state: ServerState) -> Response:
    return Response(metrics.exposition(state.database), media_type=CONTENT_TYPE_LATEST)


@routes.get("/notebooks.zip", **downloads.described(downloads.ZIP))
@routes.get("/tao_api_notebooks.zip", name="get_notebooks_by_taos_name", **downloads.described(downloads.ZIP))
def get_notebooks() -> Response:
    """Jupyter notebooks that go through the API."""
    return Response(_notebooks(), media_type=downloads.ZIP)


@cache
def _notebooks() -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(_NOTEBOOKS.glob("[!._]*")):
            archive.write(path, path.name)
    return content.getvalue()
