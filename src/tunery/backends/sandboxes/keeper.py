"""The process that stands between a caller and one command, outside the sandbox.

It starts the command, watches its limits, and ends all its processes, also when the caller is killed.
Being a process of its own, with one thread, it can adopt orphans and enter namespaces.
"""

import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress

from tunery.backends import processes
from tunery.backends.sandboxes import confining, trees
from tunery.backends.sandboxes.launches import LAUNCHES, Launch
from tunery.backends.sandboxes.orders import Confinement, Limits, Orders
from tunery.backends.sandboxes.watching import Watcher

_KILLED, _TICK_SECONDS = 128 + signal.SIGKILL, 0.05


def main() -> None:
    control, sockets = (socket.socket(fileno=int(number)) for number in sys.argv[3:5])
    keeper = _Keeper(control, sockets, caller=int(sys.argv[5]))
    try:
        report = keeper.run()
    except OSError as error:
        sys.exit(str(error))
    with suppress(OSError):
        control.sendall(json.dumps(report).encode() + b"\n")


class _Keeper:
    def __init__(self, control: socket.socket, sockets: socket.socket, caller: int) -> None:
        self._control, self._sockets, self._caller = control, sockets, caller
        self._deadline: float | None = None
        with control.makefile("rb") as stream:
            given = json.loads(stream.readline())
        given["limits"] = given["limits"] and Limits(**given["limits"])
        given["confinement"] = given["confinement"] and Confinement(**given["confinement"])
        self._orders = Orders(**given)
        self._signals, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        processes.adopt_orphans()

    def run(self) -> dict[str, object]:
        orders = self._orders
        with ExitStack() as stack:
            stack.callback(trees.remove_mount_points, orders.mount_points)
            watcher = Watcher(orders.limits, orders.writable) if orders.limits else None
            if orders.confinement:
                stack.enter_context(confining.confined(orders, orders.confinement, self._sockets))
            else:
                stack.callback(trees.take_back, orders.writable, None)
            launch = LAUNCHES[orders.kind](orders, self._control.fileno())
            try:
                launch.start()
                self._control.sendall(b'{"started": true}\n')
                overstep = self._attend(launch, watcher)
                status = launch.status
            finally:
                launch.end()
            if watcher and not overstep:
                overstep = watcher.last_look(status)
        return {"status": _KILLED if status is None or overstep else status, "overstep": overstep}

    def _attend(self, launch: Launch, watcher: Watcher | None) -> str | None:
        """Until the command is over, or is to be killed. Gives the limit that it passed."""
        while os.getppid() == self._caller:
            launch.reap()
            # What a stopped shell has started gets the rest of the time too.
            is_over = launch.status is not None and (self._deadline is None or not launch.members())
            if watcher and (overstep := watcher.look(launch, is_last=is_over)):
                return overstep
            if is_over or (self._deadline is not None and time.monotonic() >= self._deadline):
                break
            seconds = _TICK_SECONDS if watcher or self._deadline is not None else 1
            if not self._listen(launch, seconds):
                break
        return None

    def _listen(self, launch: Launch, seconds: float) -> bool:
        """Whether the caller is still there."""
        channels = [self._signals, self._control.fileno(), self._sockets.fileno()]
        ready, _, _ = select.select(channels, [], [], seconds)
        if self._signals in ready and set(os.read(self._signals, 4096)) - {signal.SIGCHLD}:
            self._stop(launch, 10)
        try:
            if self._control.fileno() in ready:
                if not (graces := self._control.recv(1 << 16).split()):
                    return False
                self._stop(launch, min(map(float, graces)))
            if self._sockets.fileno() in ready:
                if not (family := self._sockets.recv(1)):
                    return False
                confining.hand_over_socket(self._sockets, family[0])
        except ConnectionError:
            return False
        return True

    def _stop(self, launch: Launch, grace_seconds: float) -> None:
        deadline = time.monotonic() + grace_seconds
        if self._deadline is None:
            launch.terminate()
        self._deadline = min(deadline, self._deadline or deadline)
