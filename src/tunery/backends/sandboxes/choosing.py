"""Picks the best sandbox that really works on this machine."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tunery.backends.sandboxes import container
from tunery.backends.sandboxes.bubblewrap import Bubblewrap
from tunery.backends.sandboxes.direct import Direct
from tunery.backends.sandboxes.interface import Command, Enclosure, Sandbox
from tunery.specs.errors import InputError, TuneryError, suggest
from tunery.storage.addresses import AddressGuard

_TRIAL_SECONDS = 20
_REMEDY = "Install bubblewrap 0.8 or later, and allow user namespaces for this user."


def for_a_user(wanted: str | None = None) -> Sandbox:
    """`wanted` is one of NAMES. Without it, the first of them that works."""
    if sys.platform == "win32":
        raise InputError("A workflow's commands need Linux or macOS. On Windows, use WSL.")
    if wanted is not None:
        if wanted not in _FINDERS:
            raise InputError(f"There is no sandbox '{wanted}'. {suggest(wanted, NAMES)}")
        return _FINDERS[wanted]()
    for find in (_container, _bubblewrap):
        try:
            return find()
        except InputError:
            continue
    return Direct()


def for_a_tenant(*, isolated: bool) -> Sandbox:
    """Its commands must have an enclosure. Without `isolated`, only the limits of that are heeded."""
    return Bubblewrap(only_enclosed=True) if isolated else Direct()


def why_no_enclosure() -> str | None:
    """Runs a command as a tenant's would be run. Gives the reason and the remedy if that fails."""
    return _why_no_bubblewrap(is_enclosed=True)


def _container() -> Sandbox:
    reasons = []
    for engine in container.ENGINES:
        try:
            return container.probe(engine)
        except TuneryError as error:
            reasons.append(str(error))
    raise InputError(
        f"No container engine works here: {', and '.join(reasons)}. "
        "Install or start one, or choose the sandbox 'bubblewrap' or 'none'."
    )


def _bubblewrap() -> Sandbox:
    if reason := _why_no_bubblewrap(is_enclosed=False):
        raise InputError(f"{reason} Or choose the sandbox 'container' or 'none'.")
    return Bubblewrap()


def _why_no_bubblewrap(*, is_enclosed: bool) -> str | None:
    if sys.platform != "linux":
        return "bubblewrap needs Linux."
    with tempfile.TemporaryDirectory(prefix="tunery-trial-") as name:
        (folder := Path(name, "sandbox")).mkdir()
        enclosure = Enclosure(1 << 28, 64, 1 << 26, (), Path(name, "network"), AddressGuard(()))
        words = [sys.executable, "-I", "-S", "-c", ""]
        try:
            trial = Bubblewrap().start(
                Command("trial", "", words, {}, (), folder, enclosure=enclosure if is_enclosed else None)
            )
        except TuneryError as error:
            return f"{str(error).rstrip('.')}. {_REMEDY}"
        if not (ending := trial.wait(_TRIAL_SECONDS)):
            trial.stop(0)
            trial.wait(_TRIAL_SECONDS)
        said = " ".join(trial.lines())[-300:]
    if ending and not ending.status:
        return None
    return f"tunery's Python does not run in bubblewrap: {said or 'it said nothing'}. Can every user read it?"


_FINDERS: dict[str, Callable[[], Sandbox]] = {
    "container": _container,
    "bubblewrap": _bubblewrap,
    "none": Direct,
}
NAMES = tuple(_FINDERS)
