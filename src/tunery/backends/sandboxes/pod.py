"""Runs a command in the other container of the worker's pod, whose image may have no shell or library.

That container is started with a static busybox and a script, which wait for the command in a shared folder.
"""

import os
import shlex
import shutil
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tunery.backends.sandboxes.interface import Command, Exit
from tunery.specs.errors import TuneryError
from tunery.storage.files import write_text

ORDERS, REPORTS = "run", "report"
ORDERS_AT, REPORTS_AT = f"/osmo/{ORDERS}", f"/osmo/{REPORTS}"
ENTRY = (f"{ORDERS_AT}/busybox", "sh", f"{ORDERS_AT}/start")
DOOR_PORT = 7811
_GLANCE_SECONDS, _LONGEST_LINE = 0.05, 16_000

# It is process 1, so `kill -1` reaches all the others of its container. The worker decides when to stop,
# and holds the pipe `alive` open, so that the command ends with it.
_START = f"""
pause() {{ {ORDERS_AT}/busybox sleep 0.1; }}
trap 'exit 0' TERM
echo >>{REPORTS_AT}/started
until [ -e {ORDERS_AT}/command ]; do pause; done
trap : TERM
(trap - TERM; . {ORDERS_AT}/command) </dev/null >>{REPORTS_AT}/output 2>&1 &
child=$!
({ORDERS_AT}/busybox cat {ORDERS_AT}/alive && kill -KILL $child) 2>/dev/null &
while kill -0 $child 2>/dev/null; do
  [ -e {ORDERS_AT}/stop ] && [ -z "$tunery_stopped" ] && tunery_stopped=1 && kill -TERM $child
  [ -e {ORDERS_AT}/kill ] && kill -KILL $child
  pause
done
wait $child
status=$?
[ $$ = 1 ] && kill -KILL -1 2>/dev/null
echo $status >>{REPORTS_AT}/status
"""
# Busybox would run a program of its own in place of the image's.
_FIND_AND_RUN = """
case $1 in */*) tunery_run "$@" ;; esac
tunery_name=$1
shift
IFS=:
for tunery_folder in $PATH; do
  tunery_file=$tunery_folder/$tunery_name
  [ -f "$tunery_file" ] && [ -x "$tunery_file" ] && tunery_run "$tunery_file" "$@"
done
echo "The image has no program $tunery_name." >&2
exit 127
"""


def prepare(folder: Path, files: Sequence[str], folders: Sequence[str]) -> None:
    """Before the command's container starts, since that mounts these."""
    if (busybox := shutil.which("busybox")) is None:
        raise TuneryError("tunery's image has no busybox, which a command needs. Tell the operator.")
    for name in (ORDERS, REPORTS, *folders):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name).chmod(0o755 if name == ORDERS else 0o777)  # The command may be another user.
    for name in (f"{REPORTS}/output", f"{REPORTS}/status", f"{REPORTS}/started", *files):
        (folder / name).touch()
        (folder / name).chmod(0o666)
    os.mkfifo(folder / ORDERS / "alive", 0o644)
    shutil.copy(busybox, folder / ORDERS / "busybox")
    (folder / ORDERS / "start").write_text(_START)


class NeighbourContainer:
    note: str | None = None

    def __init__(self, folder: Path) -> None:
        """Waits for that container's image to be pulled, or its group would go on without it."""
        self._folder = folder
        while not (folder / REPORTS / "started").stat().st_size:
            time.sleep(_GLANCE_SECONDS)

    def start(self, command: Command) -> "_Running":
        return _Running(self._folder, command)


def _script_for(command: Command) -> str:
    """A shell cannot export a name with a dot or a dash. Only those go into a command line."""
    settings = {name: shlex.quote(f"{name}={value}") for name, value in command.variables.items()}
    exports = "".join(f"export {one}\n" for name, one in settings.items() if name.isidentifier())
    odd = " ".join(one for name, one in settings.items() if not name.isidentifier())
    starter = f"{ORDERS_AT}/busybox env {odd}" if odd else ""
    run = f'tunery_run() {{ exec {starter} "$@"; }}'
    return f"{exports}{run}\nset -- {shlex.join(command.words)}{_FIND_AND_RUN}"


class _Running:
    def __init__(self, folder: Path, command: Command) -> None:
        self._orders = folder / ORDERS
        self._exit: Exit | None = None
        # Before the command can put a link in their place.
        self._output, self._status = ((folder / REPORTS / name).open("rb") for name in ("output", "status"))
        os.open(self._orders / "alive", os.O_RDWR)
        write_text(self._orders / "command", _script_for(command))

    def lines(self) -> Iterator[str]:
        line = b""
        while True:
            has_ended = self._exit is not None
            line += (more := self._output.readline(_LONGEST_LINE - len(line)))
            if line and (line.endswith(b"\n") or len(line) >= _LONGEST_LINE or (has_ended and not more)):
                yield line.decode(errors="replace").rstrip()
                line = b""
            elif has_ended and not more:
                return
            elif not more:
                time.sleep(_GLANCE_SECONDS)

    def wait(self, seconds: float) -> Exit | None:
        deadline = time.monotonic() + seconds
        while self._exit is None:
            if (text := os.pread(self._status.fileno(), 16, 0)).endswith(b"\n"):
                self._exit = Exit(int(text) if text.strip().isdigit() else 1)
            elif time.monotonic() >= deadline:
                break
            else:
                time.sleep(_GLANCE_SECONDS)
        return self._exit

    def stop(self, grace_seconds: float) -> None:
        (self._orders / "stop").touch()
        killing = threading.Timer(grace_seconds, (self._orders / "kill").touch)
        killing.daemon = True
        killing.start()

    def connect(self, port: int) -> socket.socket:
        return socket.create_connection(("localhost", port), timeout=10)
