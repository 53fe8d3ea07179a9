"""Moves folders between the worker and the server, without sending any content twice."""

import shutil
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from tunery.specs.errors import TuneryError
from tunery.specs.service.attempts import Checkpoint, StoredFile
from tunery.storage.files import sha256_of, visible_files
from tunery.worker.link import Link


class Transfers:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._in_inputs: dict[str, str] = {}
        self._in_checkpoint: dict[str, str] = {}
        """The blob of each digest. The server keeps these, because something names them."""

    def fetch_input(self, files: list[StoredFile], folder: Path) -> None:
        self._in_inputs |= self._fetch(files, folder)

    def fetch_checkpoint(self, files: list[StoredFile], folder: Path) -> None:
        self._in_checkpoint = self._fetch(files, folder)

    def send_checkpoint(self, step: int, folder: Path) -> None:
        manifest, blobs = self._send(folder)
        self._link.call("PUT", "/checkpoint", Checkpoint(step=step, files=manifest))
        self._in_checkpoint = blobs

    def send(self, folder: Path) -> dict[str, str]:
        return self._send(folder)[0]

    def _fetch(self, files: Iterable[StoredFile], folder: Path) -> dict[str, str]:
        for file in files:
            self._link.download(file, folder / file.path)
        return {file.sha256: file.blob for file in files}

    def _send(self, folder: Path) -> tuple[dict[str, str], dict[str, str]]:
        known, manifest, used = self._in_inputs | self._in_checkpoint, {}, {}
        for name, path in visible_files(folder).items():
            if (digest := sha256_of(path)) not in known:
                known[digest] = self._link.upload(path).id
            manifest[name] = used[digest] = known[digest]
        return manifest, used


class CheckpointSender:
    """Sends while training goes on. If the server is slow or away, only the newest waits."""

    def __init__(self, transfers: Transfers, warn: Callable[[str], None]) -> None:
        self._transfers, self._warn = transfers, warn
        self._next: tuple[int, Path] | None = None
        self._is_closed, self._changed = False, threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, step: int, snapshot: Path) -> None:
        with self._changed:
            outdated, self._next = self._next, (step, snapshot)
            self._changed.notify()
        if outdated:
            shutil.rmtree(outdated[1], ignore_errors=True)

    def close(self, *, send_last: bool) -> None:
        with self._changed:
            self._is_closed, self._next = True, self._next if send_last else None
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._next or self._is_closed)
                taken, self._next = self._next, None
            if taken is None:
                return
            try:
                self._transfers.send_checkpoint(*taken)
            except (TuneryError, OSError) as error:
                self._warn(f"A checkpoint was not kept, so a pause or a fault would cost more steps. {error}")
            shutil.rmtree(taken[1], ignore_errors=True)
