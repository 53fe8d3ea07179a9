"""Has a dataset or a model checked by another process."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunery.backends.environment import job_environment
from tunery.control.files.sets import Arrival
from tunery.control.state import State, log
from tunery.specs.errors import InputError
from tunery.storage.remote.access import Unreachable

_CHECK_SECONDS = 4 * 3600


def dataset(state: State, path: Path, spec: Mapping[str, Any]) -> dict[str, Any]:
    return _facts(state, {"data": str(path), "spec": spec})


def preview(state: State, path: Path, spec: Mapping[str, Any]) -> dict[str, Any]:
    return _facts(state, {"preview": str(path), "spec": spec})


def model(
    state: State, arrivals: Mapping[str, Arrival], folder: Path, room: int
) -> tuple[dict[str, Arrival], dict[str, Any]]:
    """Gives the files that are kept, laid out in the new `folder`, and the facts about the model."""
    files = {name: str(arrival.path) for name, arrival in arrivals.items()}
    facts = _facts(state, {"files": files, "folder": str(folder), "room": room})
    kept = {
        inner: Arrival(folder / inner, arrivals[name].sha256)
        if name in arrivals
        else Arrival.at(folder / inner)
        for name, inner in facts.pop("kept").items()
    }
    return kept, facts


def _facts(state: State, request: dict[str, Any]) -> dict[str, Any]:
    with state.scratch() as empty:
        facts = _run(request, empty)
    if "error" in facts:
        raise InputError(facts["error"].replace(str(state.settings.home), ""))
    return facts


def _run(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "tunery.worker.checks"],
            cwd=folder,
            env=job_environment(folder),
            input=json.dumps(request).encode(),
            capture_output=True,
            timeout=_CHECK_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise InputError("It took too long to read. Use a part of it.") from None
    if done.returncode:
        log.error("check failed", extra={"output": done.stderr.decode(errors="replace")[-4000:]})
        raise Unreachable(f"The check ended with status {done.returncode}. Tell the server's operator.")
    return dict(json.loads(done.stdout))
