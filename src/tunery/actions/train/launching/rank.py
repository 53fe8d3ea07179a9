"""One of the processes that torchrun starts for a supervisor."""

import json
import os
import pickle
import queue
import re
import socket
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, NoReturn

from tunery.actions.train.assignment import Assignment
from tunery.actions.train.launching import handover
from tunery.actions.train.launching.handover import FAILED, LOST, RESULT, TOO_EARLY, Failure, Orders
from tunery.backends.interpreter import collect_less_garbage
from tunery.specs.context import Context
from tunery.specs.errors import TuneryError
from tunery.specs.events import Event
from tunery.storage.run_folder import RunFolder

_LOOK_SECONDS, _LINGER_SECONDS, _SILENCE_SECONDS = 0.2, 2, 90
_PEER_IS_GONE = re.compile(r"gloo|nccl|connection (closed|reset|refused)|broken pipe", re.IGNORECASE)


class _Supervisor:
    def __init__(self, orders: Orders) -> None:
        self._line = Client(("127.0.0.1", orders.port), authkey=orders.key)
        self._rank, self._lock = int(os.environ["LOCAL_RANK"]), threading.Lock()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, kind: str, value: Any = None) -> None:
        with self._lock, suppress(OSError):
            self._line.send((self._rank, kind, value))

    def ask(self, kind: str, *values: Any) -> Any:
        self.tell(kind, values)
        return self._answers.get()

    def context(self, warnings: list[str]) -> Context:
        """The first process of each node speaks for it."""
        context = Context(warnings=warnings)

        def relay(event: Event) -> None:
            context.finish_early, stop = self.ask(handover.EVENT, event)
            context.should_stop = lambda: stop

        if self._rank == 0:
            context.listeners, context.reserve = [relay], partial(self.ask, handover.RESERVE)
        return context

    def leave(self, kind: str, value: Any = None) -> NoReturn:
        self.tell(kind, value)
        if kind == FAILED:  # If this process ended, torchrun would end the others before they could report.
            threading.Event().wait()
        if kind == LOST:  # torchrun names the first end that it sees, which must be that of the dead process.
            time.sleep(_LINGER_SECONDS)
        os._exit(1)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._answers.put(self._line.recv())
        os._exit(1)


class _Nodes:
    """Tells the other nodes of a failure here, and learns of theirs, which a waiting GPU never would."""

    def __init__(self, supervisor: _Supervisor, nodes: int, node: int) -> None:
        from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]

        place = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        self._store = PrefixStore("tunery", TCPStore(*place, timeout=timedelta(seconds=_SILENCE_SECONDS)))
        self._supervisor, self._nodes, self._node, self._has_ended = supervisor, nodes, node, False
        if self._store.add(f"joined/{os.environ['RANK']}", 1) > 1:
            # Node 0 is still in the attempt that this node has left.
            self.announce(None)
            supervisor.leave(TOO_EARLY)
        if os.environ["LOCAL_RANK"] == "0":
            threading.Thread(target=self._watch, daemon=True).start()

    def announce(self, failure: Failure | None) -> None:
        self._has_ended = True
        with suppress(RuntimeError):
            self._store.compare_set("failure", "", json.dumps(failure and failure.to_tell()))
            time.sleep(5 * _LOOK_SECONDS)

    def _watch(self) -> None:
        store, told, heard = self._store, None, dict[int, tuple[int, float]]()
        with suppress(RuntimeError):
            while not store.check(["failure"]):
                for node in range(self._nodes):
                    beats = store.add(f"beats/{node}", int(node == self._node))
                    if node not in heard or heard[node][0] != beats:
                        heard[node] = (beats, time.monotonic())
                if time.monotonic() - min(when for _, when in heard.values()) > _SILENCE_SECONDS:
                    break
                time.sleep(_LOOK_SECONDS)
            else:
                told = json.loads(store.get("failure"))
                time.sleep(2 * _LOOK_SECONDS)  # This process may be about to meet the same failure.
        if not self._has_ended:
            self._supervisor.leave(*((FAILED, Failure.as_told(*told)) if told else (LOST, None)))


def _train(assignment: Assignment, orders: Orders, supervisor: _Supervisor, folder: Path) -> None:
    from torch.distributed import FileStore  # type: ignore[attr-defined]

    from tunery.actions.train.session import Session
    from tunery.engine.team import join

    spec = assignment.spec
    store = None if spec.parallel.rendezvous else FileStore(str(folder / handover.STORE_FILE))
    team = replace(join(spec.device, store), is_supervised=True)
    if team.local_rank:
        own = RunFolder(folder / f"rank-{team.local_rank}")
        own.path.mkdir(exist_ok=True)
        assignment = replace(assignment, folder=own, lessons=own.lessons)
    if orders.metric_name is not None:
        metric: Any = partial(supervisor.ask, handover.METRIC)
        metric.__name__ = orders.metric_name
        assignment = replace(assignment, metric=metric)
    result = Session(assignment, supervisor.context(orders.warnings), team).train()
    supervisor.tell(RESULT, result.model_dump())
    team.wait()


def main() -> None:
    collect_less_garbage()
    folder = Path(os.environ[handover.FOLDER_VARIABLE])
    orders: Orders = pickle.loads((folder / handover.ORDERS_FILE).read_bytes())
    supervisor, nodes = _Supervisor(orders), None
    try:
        with (folder / handover.ASSIGNMENT_FILE).open("rb") as file:
            assignment: Assignment = replace(pickle.load(file), **orders.changes)
        if (options := assignment.spec.parallel).nodes > 1:
            nodes = _Nodes(supervisor, options.nodes, options.node)
        _train(assignment, orders, supervisor, folder)
    except Exception as error:  # noqa: BLE001 - the boundary of a process, where any failure is reported
        failure = _failure_of(error)
        if nodes:
            nodes.announce(failure)
        supervisor.leave(*((FAILED, failure) if failure else (LOST, str(error))))
    os._exit(0)  # Quicker than unloading torch.


def _failure_of(error: Exception) -> Failure | None:
    """None if it may come from another process's death."""
    if isinstance(error, TuneryError):
        return Failure.of(error)
    if isinstance(error, RuntimeError) and (
        type(error).__name__.startswith("Dist") or _PEER_IS_GONE.search(str(error))
    ):
        traceback.print_exc()
        return None
    place = f"in process {os.environ['RANK']} on {socket.gethostname()}"
    details = f"\n{traceback.format_exc()}" if os.environ.get("TUNERY_DEBUG") else ""
    kind = OSError if isinstance(error, OSError) else RuntimeError
    return Failure(kind, f"{type(error).__name__} {place}: {error}{details}", {})


if __name__ == "__main__":
    main()
