"""Moves folders between the worker and the server, without sending any content twice."""

import shutil
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tunery.specs.errors import InputError, TuneryError
from tunery.specs.service.attempts import Blob, Checkpoint, StoredFile
from tunery.specs.service.base import MOST_FILES
from tunery.storage.files import sha256_of, visible_files
from tunery.worker.link import Conflict, Link

# Sending 100 MB takes a core about a second, so this keeps it to a twentieth of the time.
_BYTES_WORTH_A_SECOND, _LONGEST_REST_SECONDS = 5_000_000, 60


class Transfers:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._in_inputs: dict[str, Blob] = {}
        self._in_checkpoint: dict[str, Blob] = {}
        """The blob of each digest. The server keeps these, because something names them."""

    def fetch_input(self, files: list[StoredFile], folder: Path) -> None:
        self._in_inputs |= self._fetch(files, folder)

    def fetch_checkpoint(self, files: list[StoredFile], folder: Path) -> None:
        self._in_checkpoint = self._fetch(files, folder)

    def send_checkpoint(self, step: int, folder: Path) -> None:
        manifest, blobs = self._send(visible_files(folder))
        try:
            self._link.call("PUT", "/checkpoint", Checkpoint(step=step, files=manifest))
        except Conflict:
            self.forget()  # Or every later one would name the same lost file.
            raise
        self._in_checkpoint = blobs

    def forget(self) -> None:
        """What the server is thought to have."""
        self._in_inputs, self._in_checkpoint = {}, {}

    def send(self, folder: Path, *, with_hidden: bool = False) -> dict[str, str]:
        every = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        if len(files := every if with_hidden else visible_files(folder)) > MOST_FILES:
            raise InputError(
                f"It wrote {len(files):,} files, and a job keeps {MOST_FILES:,}. Pack them in an archive."
            )
        return self._send(files)[0]

    def _fetch(self, files: Iterable[StoredFile], folder: Path) -> dict[str, Blob]:
        for file in files:
            self._link.download(file, folder / file.path)
        return {file.sha256: Blob(id=file.blob, bytes=file.bytes, sha256=file.sha256) for file in files}

    def _send(self, files: dict[str, Path]) -> tuple[dict[str, str], dict[str, Blob]]:
        known, manifest, used = self._in_inputs | self._in_checkpoint, {}, {}
        for name, path in files.items():
            may_be_known = path.stat().st_size in {blob.bytes for blob in known.values()}
            blob = (known.get(sha256_of(path)) if may_be_known else None) or self._link.upload(path)
            manifest[name], known[blob.sha256], used[blob.sha256] = blob.id, blob, blob
        return manifest, used


class CheckpointSender:
    """Sends while training goes on. Only the newest waits: for the server, or until there is work to lose."""

    def __init__(self, transfers: Transfers, warn: Callable[[str], None]) -> None:
        self._transfers, self._warn = transfers, warn
        self._next: tuple[int, Path] | None = None
        self._sent_at = self._due_at = time.monotonic()
        self._is_closed, self._changed = False, threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, step: int, snapshot: Path) -> None:
        size = sum(path.stat().st_size for path in visible_files(snapshot).values())
        with self._changed:
            self._due_at = self._sent_at + min(size / _BYTES_WORTH_A_SECOND, _LONGEST_REST_SECONDS)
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
                self._changed.wait_for(lambda: self._is_closed, self._due_at - time.monotonic())
                taken, self._next, self._sent_at = self._next, None, time.monotonic()
            if taken is None:
                return
            try:
                self._transfers.send_checkpoint(*taken)
            except (TuneryError, OSError) as error:
                self._warn(f"A checkpoint was not kept, so a pause or a fault would cost more steps. {error}")
            shutil.rmtree(taken[1], ignore_errors=True)
