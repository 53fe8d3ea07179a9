"""What a supervisor and the processes of its own node tell each other. Only they hold the key."""

import pickle
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any

from tunery.actions.train.assignment import Assignment
from tunery.specs import errors
from tunery.storage.spool import Spool

FOLDER_VARIABLE = "TUNERY_TEAM_FOLDER"
ORDERS_FILE, ASSIGNMENT_FILE, STORE_FILE = "orders.pickle", "assignment.pickle", "store"

EVENT, RESERVE, METRIC = "event", "reserve", "metric"
"""Questions, which wait for their answer."""
RESULT, FAILED, LOST, TOO_EARLY = "result", "failed", "lost", "too early"
"""Reports, after which a process does no more."""


@dataclass(frozen=True)
class Orders:
    """For one attempt."""

    port: int
    key: bytes
    changes: dict[str, Any]
    """To the assignment, once it has a later checkpoint."""
    warnings: list[str]
    metric_name: str | None


@dataclass(frozen=True)
class Failure:
    """An exception's own pickle would call its constructor with the wrong arguments."""

    kind: type[Exception]
    message: str
    facts: dict[str, Any]

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(type(error), str(error), vars(error))

    def to_tell(self) -> list[str]:
        """For other nodes, which are sent no pickle."""
        known = (kind for kind in self.kind.__mro__ if kind in _TOLD.values())
        return [next(known, errors.TuneryError).__name__, self.message]

    @classmethod
    def as_told(cls, kind: str, message: str) -> "Failure":
        return cls(_TOLD.get(kind, errors.TuneryError), message, {})

    def error(self) -> Exception:
        error = self.kind.__new__(self.kind)
        error.args = (self.message,)
        vars(error).update(self.facts)
        return error


_TOLD = {kind.__name__: kind for kind in (errors.InputError, errors.Interrupted)}


def write_assignment(assignment: Assignment, folder: Path) -> None:
    """The data is read and checked once. Each process then reads its records from the same files."""
    with (folder / ASSIGNMENT_FILE).open("wb") as file:
        _Pickler(file, folder).dump(assignment)


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], folder: Path) -> None:
        super().__init__(file)
        self._spools = (folder / f"records-{number}" for number in count())

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Spool):
            return Spool.lent, (path := next(self._spools), value.lend(path))
        return NotImplemented
