"""The job's own process. It runs the action as the local command would, and dies with its worker."""

import json
import os
import queue
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import IO, Any, NoReturn

from tunery import actions
from tunery.backends import processes
from tunery.backends.environment import SPARE_VARIABLE
from tunery.backends.interpreter import collect_less_garbage
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError, Interrupted, TuneryError
from tunery.specs.events import Event
from tunery.specs.registry import MODEL_KEYS, facts_of, module_of
from tunery.specs.service.attempts import FULL_DISK, RESULT_FILE
from tunery.storage import files, model_files
from tunery.worker.children import ServerChildren

OUT = Path("out")


class _Worker:
    """Takes stdin and stdout for itself, so that nothing a library prints can get into the exchange."""

    def __init__(self) -> None:
        orders, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._lock, self._reserved = threading.Lock(), (-1, 0)
        self._snapshots = count()
        threading.Thread(target=self._listen, args=[orders], daemon=True).start()

    def receive(self) -> dict[str, Any]:
        return self._orders.get()

    def send(self, **message: Any) -> None:
        try:
            with self._lock:
                self._replies.write(json.dumps(message).encode() + b"\n")
                self._replies.flush()
        except OSError:
            _die()

    def reserve(self, memory_bytes: int, disk_bytes: int = 0) -> None:
        needed = max(memory_bytes, self._reserved[0]), max(disk_bytes, self._reserved[1])
        if needed != self._reserved:
            self.send(reserve={"memory_bytes": needed[0], "disk_bytes": needed[1]})
            self.receive()
            self._reserved = needed

    def keep(self) -> None:
        self.send(keep=next(self._snapshots))
        self.receive()

    def ask_about_children(self, question: dict[str, Any]) -> dict[str, Any]:
        self.send(children=question)
        return self.receive()

    def tell(self, event: Event) -> None:
        self.send(event=event.model_dump(exclude_none=True))
        if event.kind == "checkpoint":
            self.send(step=event.step, snapshot=str(_snapshot(Path(f"snapshot-{next(self._snapshots)}"))))

    def _listen(self, orders: IO[bytes]) -> None:
        with suppress(ValueError):
            for line in orders:
                self._orders.put(json.loads(line))
        _die()


def _die() -> NoReturn:
    import psutil

    processes.kill_descendants(psutil.Process())
    processes.kill_group(0)
    os._exit(1)


def _snapshot(target: Path) -> Path:
    """A checkpoint is the whole output folder: put back, the same command resumes from it."""
    files.link_all(OUT, target)
    return target


def _bundle_base() -> None:
    """An adapter of a tenant's own model takes that model along. On the server the two share their blobs."""
    if (
        (base := model_files.base_of_adapter(OUT))
        and base.startswith("./")
        and base != model_files.BUNDLED_BASE
    ):
        (target := OUT / model_files.BUNDLED_BASE).mkdir(exist_ok=True)
        for name in model_files.safe_part(path.name for path in Path(base).iterdir()):
            files.link_or_copy(Path(base, name), target / name)
        model_files.write_adapter_config(OUT, OUT, model_files.BUNDLED_BASE)


def _run(worker: _Worker) -> dict[str, Any]:
    if os.environ.pop(SPARE_VARIABLE, None):
        import_module("torch")  # Not transformers, which reads the tenant's variables as it loads.
    os.environ.update(worker.receive())
    tempfile.tempdir = None
    first = worker.receive()
    os.environ.update(first["variables"])
    actions.quieten_libraries()
    action, facts = first["action"], facts_of(first["action"])
    import_module(module_of(action))  # while the inputs arrive
    job = worker.receive()
    paths, asked = job["inputs"], parsing.from_stored(parsing.spec_class(action), job["spec"])
    settings = {key: value for key, value in facts.job_defaults.items() if key not in parsing.given(asked)}
    # A leader has only the ids of its inputs, and keeps the name that the user gave.
    settings |= {
        key: paths[key] for key in MODEL_KEYS if key in paths and not (facts.leads and getattr(asked, key))
    }
    spec = parsing.changed(asked, settings | job["settings"])
    out = (OUT / job["output"] if job["output"] else OUT) if facts.gives else None
    children = ServerChildren(worker.ask_about_children)
    context = Context(
        out, listeners=[worker.tell], reserve=worker.reserve, children=children, keep=worker.keep
    )
    folders = {
        name.removeprefix("folder-"): Path(path) for name, path in paths.items() if name.startswith("folder-")
    }
    inputs = Inputs(paths.get("data"), paths.get("eval"), folders=folders)
    result = actions.run(action, spec, inputs, context).model_dump(mode="json")
    if facts.gives in ("model", "trial"):
        _bundle_base()
    Path(RESULT_FILE).write_text(json.dumps(result))
    return {"outcome": "succeeded"} | {
        name: result[name] for name in ("metrics", "warnings", "spec") if name in result
    }


def _report_of(error: Exception) -> dict[str, Any]:
    if files.tells_of_full_disk(error):
        return {"outcome": "fault", "error": FULL_DISK}
    if isinstance(error, Interrupted):
        return {"outcome": "stopped"}
    if isinstance(error, TuneryError):
        return {"outcome": "refused" if isinstance(error, InputError) else "failed", "error": str(error)}
    traceback.print_exc()
    message = f"{type(error).__name__}: {error}. The job's log shows where."
    return {"outcome": "fault" if isinstance(error, OSError | MemoryError) else "failed", "error": message}


def main() -> None:
    collect_less_garbage()
    worker = _Worker()
    try:
        report = _run(worker)
    except Exception as error:  # noqa: BLE001 - the boundary of a job, where any failure is reported
        report = _report_of(error)
    sys.stdout.flush()
    worker.send(**report)
    worker.receive()  # The worker ends this process, which is quicker than unloading torch.


if __name__ == "__main__":
    main()
