"""The rules of a job on a server, whose spec and models come from a tenant."""

import os
from pathlib import Path

CONFINED_VARIABLE, MEMORY_VARIABLE = "TUNERY_CONFINED", "TUNERY_MEMORY_BYTES"
RENDEZVOUS_VARIABLE = "TUNERY_RENDEZVOUS"


def is_confined() -> bool:
    return CONFINED_VARIABLE in os.environ


def may_read(path: str | Path) -> bool:
    """A job reads only below its own folder."""
    return not is_confined() or Path(os.path.realpath(path)).is_relative_to(Path.cwd())


def may_meet_at(rendezvous: str | None) -> bool:
    """A job's nodes meet only where its cluster has arranged."""
    return not is_confined() or rendezvous == os.environ.get(RENDEZVOUS_VARIABLE)


def lasting_name(folder: Path) -> str:
    """What a model records about a folder. A job's own has another path in each attempt."""
    path = folder.resolve()
    return f"./{path.relative_to(Path.cwd()).as_posix()}" if is_confined() and may_read(path) else str(path)


def granted_memory() -> int | None:
    """A job plans for the whole machine and then waits for its turn, so neighbours never change a plan."""
    return int(os.environ[MEMORY_VARIABLE]) if MEMORY_VARIABLE in os.environ else None
