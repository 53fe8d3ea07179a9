"""One container of a played pod: its process, its probes and its restarts."""

import signal
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from tests.kubernetes import sandbox
from tests.kubernetes.network import port_of
from tests.services import status_of

TICK, _BACKOFF_SECONDS, _PROBE_SECONDS, _LONGEST_SLEEP = 0.1, 1, 1, 1.5


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


class Container:
    def __init__(self, pod):
        self._pod, self.process, self.is_ready, self._reason = pod, None, False, None

    def kill(self, reason=None):
        if self.process:
            self._reason = reason
            self._signal(signal.SIGKILL)

    def keep_running(self, container, volumes):
        is_main, own = (
            container in self._pod.manifest["spec"]["containers"],
            self._pod.statuses[container["name"]],
        )
        phase, repository = "Running" if is_main else "Pending", container["image"].rpartition(":")[0]
        while (image := self._pod.kubelet.images.get(repository or container["image"])) is None:
            own["state"] = {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}}
            self._pod.report("Pending")
            if self._pod.wait(_BACKOFF_SECONDS):
                return None
        while True:
            ending = self._run_once(container, image, volumes, phase)
            own["state"] = {"terminated": ending}
            restarts = self._pod.manifest["spec"]["restartPolicy"] == "Always" and (
                is_main or ending["exitCode"]
            )
            if self._pod.must_end or not restarts:
                return ending["exitCode"]
            own |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ending}}
            self._pod.report(phase)
            if self._pod.wait(_BACKOFF_SECONDS):
                return ending["exitCode"]
            own["restartCount"] += 1

    def _run_once(self, container, image, volumes, phase):
        variables, mounts = self._pod.variables(container), self._pod.mounts(container, volumes)
        log, own, started = (
            self._pod.folder / f"{container['name']}.log",
            self._pod.statuses[container["name"]],
            now(),
        )

        def start(command, output):
            # It shares this machine's network, in which "every address" must mean the pod's own.
            words = [
                sandbox.expanded(word, variables).replace("0.0.0.0", self._pod.address) for word in command
            ]
            return sandbox.start(
                self._pod.kubelet.root, image, self._pod.manifest, container, words, variables, mounts, output
            )

        with log.open("ab") as output:
            offset, self.process = (
                output.tell(),
                start([*container["command"], *container.get("args", ())], output),
            )
        own["state"], began = {"running": {"startedAt": started}}, time.monotonic()
        self._pod.report(phase)
        startup, probe = container.get("startupProbe"), container.get("readinessProbe")
        next_probe = 0
        while self._is_running(3 * TICK if self.is_ready else TICK) and not self._pod.must_end:
            if self.is_ready and time.monotonic() < next_probe:
                continue
            next_probe = time.monotonic() + _PROBE_SECONDS
            if startup and self._answers(startup, start):
                startup = None
            elif (
                startup and time.monotonic() - began > startup["periodSeconds"] * startup["failureThreshold"]
            ):
                self.kill()
            is_ready = phase == "Running" and not startup and (not probe or self._answers(probe, start))
            if is_ready != self.is_ready:
                self.is_ready = own["ready"] = is_ready
                self._pod.report(phase)
        self._end(container)
        status, self.process, self.is_ready, own["ready"] = self.process.wait(), None, False, False
        reason, self._reason = self._reason or ("Error" if status else "Completed"), None
        ending = {"exitCode": status, "reason": reason, "startedAt": started, "finishedAt": now()}
        if status and container["terminationMessagePolicy"] == "FallbackToLogsOnError":
            ending["message"] = log.read_bytes()[offset:][-2048:].decode(errors="replace")
        return ending

    def _end(self, container):
        if not self._pod.is_cut_off:
            sleep = container.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
            if self._is_running(min(sleep, _LONGEST_SLEEP)):
                self._signal(signal.SIGTERM)
                self._pod.was_told_to_stop = True
            deadline = time.monotonic() + self._pod.manifest["metadata"].get("deletionGracePeriodSeconds", 0)
            while self._is_running(TICK) and time.monotonic() < deadline and not self._pod.is_cut_off:
                pass
        self._signal(signal.SIGKILL)
        self.process.kill()

    def _is_running(self, after_seconds):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(after_seconds)
        return self.process.poll() is None

    def _signal(self, number):
        if (process := self.process) and process.poll() is None:
            with suppress(psutil.Error):
                for first in psutil.Process(process.pid).children():
                    first.send_signal(number)

    def _answers(self, probe, start):
        if "exec" in probe:
            time.sleep(5 * TICK)
            return start(probe["exec"]["command"], subprocess.DEVNULL).wait() == 0
        asked = probe["httpGet"]
        return (
            status_of(
                f"http://{self._pod.address}:{port_of(self._pod.manifest, asked['port'])}{asked['path']}"
            )
            == 200
        )
