"""The worker's calls to the server. They are repeated through any outage."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import httpx
from pydantic import BaseModel

from tunery.specs.errors import InputError, TuneryError
from tunery.specs.service.attempts import Blob, StoredFile

Outcome = TypeVar("Outcome")
_PATIENCE_SECONDS, _LONGEST_PAUSE_SECONDS = 86_400, 2
_CHUNK_BYTES = 1 << 20


class ServerFault(TuneryError):
    """Not an outage: the same call would fail for ever."""


class Conflict(InputError):
    """For a call that names files: the server no longer has them all."""


class _TryAgain(Exception):
    pass


class Link:
    """`leave` is called when the attempt is over for this worker: fenced, or forgotten."""

    def __init__(
        self, url: str, token: str, folder: Path, leave: Callable[[], NoReturn], root: str = "attempt"
    ) -> None:
        self._folder, self._leave, self._root = folder, leave, f"/{root}"
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(600, connect=5),
            verify=url.startswith("https"),  # Loading the certificates takes longer than all the calls.
            trust_env=False,
        )

    def call(
        self, method: str, path: str, body: BaseModel | None = None, patience: float = _PATIENCE_SECONDS
    ) -> Any:
        def once() -> Any:
            content = None if body is None else body.model_dump_json(exclude_none=True)
            response = self._checked(
                self._http.request(method, f"{self._root}{path}", content=content, timeout=30)
            )
            return response.json() if response.content else None

        return self._persist(once, patience)

    def download(self, file: StoredFile, path: Path) -> None:
        def once() -> None:
            with (
                self._http.stream("GET", f"{self._root}/blobs/{file.blob}") as response,
                path.open("wb") as target,
            ):
                digest = hashlib.sha256()
                for chunk in self._checked(response).iter_raw(_CHUNK_BYTES):
                    digest.update(chunk)
                    target.write(chunk)
            if digest.hexdigest() != file.sha256:
                raise InputError(f"The server's copy of {file.path} is damaged. Tell its operator.")

        path.parent.mkdir(parents=True, exist_ok=True)
        self._persist(once)

    def upload(self, path: Path) -> Blob:
        def once() -> Blob:
            with path.open("rb") as file:
                chunks, size = iter(lambda: file.read(_CHUNK_BYTES), b""), str(path.stat().st_size)
                response = self._http.post(
                    f"{self._root}/blobs", content=chunks, headers={"Content-Length": size}
                )
            return Blob(**self._checked(response).json())

        return self._persist(once)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.status_code in (401, 410):
            self._leave()
        if response.status_code == 500:
            raise ServerFault(f"The server failed on request {response.headers.get('x-request-id')}.")
        if response.status_code > 500 or response.status_code == 429:
            raise _TryAgain
        if not response.is_success:
            response.read()
            raise (Conflict if response.status_code == 409 else InputError)(response.json()["detail"])
        return response

    def _persist(self, once: Callable[[], Outcome], patience: float = _PATIENCE_SECONDS) -> Outcome:
        pause, deadline = 0.05, time.monotonic() + patience
        while time.monotonic() < deadline and self._folder.exists():
            try:
                return once()
            except (httpx.TransportError, _TryAgain):
                time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
        return self._leave()
