"""What a local run keeps in its folder, so that the next knows which tasks are done."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from tunery.specs.errors import InputError, some
from tunery.specs.service.workflows import TaskState
from tunery.specs.workflows.fields import LONGEST_ID
from tunery.specs.workflows.steps import Step
from tunery.storage.documents import Document
from tunery.workflows import stores

OWN_FOLDER = ".tunery"


class _Stored(Document):
    name: str
    id: str
    created_at: datetime
    begun: dict[str, str] = {}
    """The fingerprint with which each task was last started."""
    done: dict[str, TaskState] = {}


class Record:
    def __init__(self, out: Path, stored: _Stored) -> None:
        self._out, self._stored, self.id, self.created_at = out, stored, stored.id, stored.created_at
        self._fingerprints: dict[str, str] = {}

    @classmethod
    @contextmanager
    def opened(cls, out: Path, name: str, overwrite: bool) -> Iterator["Record"]:
        file = out / OWN_FOLDER / "run.json"
        try:
            if not (overwrite or file.parent.is_dir()) and (
                present := sorted(one.name for one in out.glob("[!.]*"))
            ):
                raise InputError(
                    f"{out} already has {some(present, 3)}. Choose another --out, or add --overwrite."
                )
            file.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(file.with_name("run.lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another workflow is running in {out}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
        with lock:
            own_id = f"{name[: LONGEST_ID - 13]}_{secrets.token_hex(6)}"
            new = _Stored(name=name, id=own_id, created_at=datetime.now(UTC))
            stored = _Stored.read(file) if file.is_file() and not overwrite else new
            if stored.name != name:
                raise InputError(
                    f"{out} holds the workflow {stored.name}. Choose another --out, or add --overwrite."
                )
            yield cls(out, stored)

    def claim(self, tasks: Sequence[str], overwrite: bool) -> None:
        """A task's folder is emptied when it starts, so it must not be one that the user has made."""
        for name in tasks:
            if not (overwrite or name in self._stored.begun) and (self._out / name).exists():
                raise InputError(
                    f"{self._out} already has {name}, which the task of that name would replace. "
                    "Move it, or choose another --out."
                )
            self._stored.begun.setdefault(name, "")

    def kept(self, groups: Sequence[Sequence[Step]]) -> dict[str, TaskState]:
        """A state for every task. A group is kept whole, if neither it nor anything before it has changed."""
        states, stored = dict[str, TaskState](), self._stored
        needed = {name for group in groups for name in group[0].after}
        for group in groups:
            for step in group:
                self._fingerprints[step.task.name] = self._fingerprint_of(step)
            is_kept = all(states[name].status == "succeeded" for name in group[0].after) and all(
                stored.begun.get(name := step.task.name) == self._fingerprints[name]
                and (
                    (name in stored.done and (self._out / name).is_dir())
                    or not (step.counts or name in needed)
                )
                for step in group
            )
            for step in group:
                name, own = step.task.name, step.group and step.group.name
                fresh = TaskState(
                    name=name,
                    action=step.action,
                    status="queued",
                    group=own,
                    after=step.after,
                    counts=step.counts,
                )
                ignored = fresh.model_copy(
                    update={"status": "failed", "error": "It failed in an earlier run."}
                )
                states[name] = stored.done.get(name, ignored) if is_kept else fresh
        # Or after a crash, a task would be kept although what it had read has been made anew.
        stored.done = {name: state for name, state in states.items() if state.status == "succeeded"}
        self._write()
        return states

    def begin(self, name: str) -> bool:
        """Whether what its folder holds is of another task, and so cannot be resumed."""
        earlier, self._stored.begun[name] = self._stored.begun.get(name), self._fingerprints[name]
        self._write()
        return earlier != self._fingerprints[name]

    def finish(self, state: TaskState) -> None:
        self._stored.done[state.name] = state
        self._write()

    def _fingerprint_of(self, step: Step) -> str:
        """A changed limit or resource, which is often the remedy for a failure, repeats nothing."""
        local = [
            stores.dataset_at(one.dataset) for one in step.inputs.values() if one.dataset and not one.task
        ]
        files = [
            path / name
            for path in local
            for name in (stores.files_below(path, self._out) if path.is_dir() else [""])
        ]
        stamps = [(str(file), (facts := file.stat()).st_size, facts.st_mtime_ns) for file in files]
        own = step.model_dump(
            mode="json", exclude={"resources": True, "timeouts": True, "task": {"resource", "require"}}
        )
        before = [self._fingerprints[name] for name in step.after]
        return hashlib.sha256(json.dumps([own, stamps, before], sort_keys=True).encode()).hexdigest()

    def _write(self) -> None:
        self._stored.write(self._out / OWN_FOLDER / "run.json")
