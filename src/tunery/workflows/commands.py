"""Runs a task's command: lays out its files, waits for its group, and takes its output."""

import base64
import json
import math
import re
import shutil
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunery.backends.interrupts import deferred_interrupts
from tunery.backends.sandboxes.interface import Command, Exit, Mount, Running
from tunery.specs.context import Context
from tunery.specs.errors import Interrupted, Rescheduled, TuneryError, some
from tunery.specs.events import Event
from tunery.specs.service.base import is_plain_path
from tunery.specs.workflows import layout
from tunery.specs.workflows.format import INPUT_FOLDER, OUTPUT_FOLDER, TOKEN, Checkpoint, Task
from tunery.specs.workflows.steps import Step, require_credential
from tunery.storage import remote
from tunery.storage.addresses import without_secrets
from tunery.storage.remote.buckets import Bucket
from tunery.workflows import untrusted
from tunery.workflows.checkpoints import CheckpointUploader
from tunery.workflows.surroundings import Surroundings

METRICS_FILE = "metrics.json"
_GLANCE_SECONDS, _GROUP_SECONDS = 0.1, 0.5
_SECONDS_TO_SAVE, _SECONDS_TO_FOLLOW_THE_LEAD, _SECONDS_FOR_NAMES = 60, 10, 35
_LAST_LINES, _MOST_METRICS, _LARGEST_METRICS_BYTES = 3, 100, 1 << 20


class CommandRun:
    def __init__(self, step: Step, surroundings: Surroundings, context: Context) -> None:
        self._step, self._task, self._around, self._context = step, step.task, surroundings, context
        self._folder, self._places = surroundings.folder.absolute(), layout.places_of(step.task)
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)

    def run(self) -> dict[str, Any]:
        task, out = self._task, self._context.out
        assert out
        variables = {name: self._filled(value) for name, value in task.environment.items()}
        self._lay_out_files()
        variables |= self._lay_out_credentials()
        self._fetch_addresses()
        for place, (name, source) in enumerate(self._step.inputs.items()):
            if any(source.patterns) and not any((self._folder / name).iterdir()):
                self._context.warn(f"The regex of input {place} of {task.name} matches no file.")
        sandbox, enclosure = self._around.sandbox()
        if sandbox.note:
            self._context.warn(sandbox.note)
        (own := self._folder / "sandbox").mkdir(exist_ok=True)
        mounts = [Mount(self._folder / place.source, place.target) for place in self._places]
        words = [self._filled(word) for word in (*task.command, *task.args)]
        command = Command(
            task.name, task.image or "", words, variables, mounts, own, self._around.gpus, enclosure
        )
        self._await_group()
        with deferred_interrupts() as interrupted:
            self._context.stage("Running")
            uploaders = [self._uploader(one) for one in task.checkpoint]
            ended, was_ended_by_the_lead = self._follow(sandbox.start(command), interrupted)
            unsent = self._finish(uploaders, ended)
            if interrupted.is_set():
                raise Interrupted("It was told to stop.")
        self._take_output(out)
        if not was_ended_by_the_lead:
            self._judge(ended)
        if unsent:
            raise TuneryError(unsent)
        return {"exit_status": ended.status, "metrics": self._metrics(out)}

    def _filled(self, text: str) -> str:
        def value_of(token: re.Match[str]) -> str:
            kind, _, name = token[1].partition(":")
            if kind == "input":
                tasks = [one.task for one in self._task.inputs]
                return f"{INPUT_FOLDER}/{name if name.isdecimal() else tasks.index(name)}"
            return self._around.hosts.get(name, "localhost") if kind == "host" else OUTPUT_FOLDER

        return TOKEN.sub(value_of, text)

    def _path_of(self, target: str) -> Path:
        return self._folder / str(layout.source_of(target, self._places))

    def _lay_out_files(self) -> None:
        for place in self._places:
            if not place.is_file:
                (self._folder / place.source).mkdir(parents=True, exist_ok=True)
        for checkpoint in self._task.checkpoint:
            self._path_of(checkpoint.path).mkdir(parents=True, exist_ok=True)
        for file in self._task.files:
            content = base64.b64decode(file.contents) if file.base64 else self._filled(file.contents).encode()
            (path := self._path_of(file.path)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)  # In place: a pod has mounted it already.
            path.chmod(0o755)

    def _lay_out_credentials(self) -> dict[str, str]:
        """Gives those that are variables."""
        variables: dict[str, str] = {}
        for name, use in self._task.credentials.items():
            require_credential(name, use, payload := self._around.payloads.get(name))
            assert payload
            if isinstance(use, str):
                (folder := self._path_of(use)).mkdir(parents=True, exist_ok=True)
                for key, value in payload.items():
                    (folder / key).write_text(value)
            else:
                variables |= {variable: payload[key] for variable, key in use.items()}
        return variables

    def _fetch_addresses(self) -> None:
        for name, source in self._step.inputs.items():
            if source.url:
                self._context.stage(f"Downloading {without_secrets(source.url)}")
                room, access = shutil.disk_usage(self._folder).free, self._around.access(source.url)
                remote.fetch(source.url, self._folder / name, access, room, source.wanted)

    def _await_group(self) -> None:
        if (group := self._step.group) and not self._around.ask_about_group().is_complete and group.barrier:
            self._context.stage("Waiting for the rest of its group")
            while not self._around.ask_about_group().is_complete:
                time.sleep(2 * _GLANCE_SECONDS)
        deadline = time.monotonic() + _SECONDS_FOR_NAMES
        for host in self._around.hosts.values() if group and group.barrier else ():
            while not _resolves(host) and time.monotonic() < deadline:  # A cluster's DNS lags.
                time.sleep(_GROUP_SECONDS)

    def _uploader(self, wanted: Checkpoint) -> CheckpointUploader:
        mount, _, below = str(layout.source_of(wanted.path, self._places)).partition("/")
        bucket = Bucket(wanted.url, self._around.access(wanted.url))
        return CheckpointUploader(wanted, self._folder / mount, below, bucket, self._say)

    def _finish(self, uploaders: list[CheckpointUploader], ended: Exit) -> str | None:
        """Gives a failure, which must not cost the other checkpoints or hide the command's own."""
        failure = None
        for uploader in uploaders:
            try:
                uploader.finish(was_cut_short=not _was_meant(self._task, ended.status))
            except (TuneryError, OSError) as error:
                self._say(failure := f"Its last checkpoint was not sent. {error}")
        return failure

    def _follow(self, running: Running, interrupted: threading.Event) -> tuple[Exit, bool]:
        """Also whether it was its group's lead that ended it."""
        printing = threading.Thread(target=self._pass_lines_on, args=[running], daemon=True)
        printing.start()
        self._around.offer_ports(running.connect)
        group, is_stopping, is_led_away, asked_at = self._step.group, False, False, time.monotonic()
        follows = group is not None and group.lead != self._task.name
        while (ended := running.wait(_GLANCE_SECONDS)) is None:
            if is_stopping:
                continue
            if follows and time.monotonic() - asked_at > _GROUP_SECONDS:
                is_led_away, asked_at = self._around.ask_about_group().has_lead_succeeded, time.monotonic()
            if is_stopping := is_led_away or interrupted.is_set():
                self._say(
                    "Its group's lead has ended, so it is stopped." if is_led_away else "It is told to stop."
                )
                running.stop(_SECONDS_TO_FOLLOW_THE_LEAD if is_led_away else _SECONDS_TO_SAVE)
        printing.join()
        return ended, is_led_away

    def _pass_lines_on(self, running: Running) -> None:
        for line in running.lines():
            self._last_lines.extend([line] * bool(line.strip()))
            self._say(line)

    def _say(self, message: str) -> None:
        self._context.emit(Event(kind="log", message=message))

    def _take_output(self, out: Path) -> None:
        left = untrusted.take(self._folder / layout.OUTPUT, OUTPUT_FOLDER, out)
        for name in untrusted.entries(out):
            if not is_plain_path(name):
                (out / name).unlink()
                left.append(name)
        if left:
            names = some(ascii(name[:100]) for name in left)
            self._context.warn(f"Left out of its output, as no plain file or by their names: {names}.")

    def _judge(self, ended: Exit) -> None:
        if ended.overstep:
            raise TuneryError(ended.overstep)
        if (action := self._task.after_exit(ended.status)) != "COMPLETE":
            last = " | ".join(line.strip() for line in self._last_lines)
            words = f"Its command ended with status {ended.status}" + (f": {last}" if last else ".")
            raise (Rescheduled if action == "RESCHEDULE" else TuneryError)(words)

    def _metrics(self, out: Path) -> dict[str, float]:
        with suppress(OSError, ValueError, AttributeError, RecursionError, OverflowError):
            if (file := out / METRICS_FILE).stat().st_size <= _LARGEST_METRICS_BYTES:
                found = json.loads(file.read_bytes()).items()
                numbers = [pair for pair in found if type(pair[1]) in (int, float) and math.isfinite(pair[1])]
                return {name[:100]: float(value) for name, value in numbers[:_MOST_METRICS]}
        return {}


def _was_meant(task: Task, status: int) -> bool:
    return status == 0 or (status <= 128 and task.after_exit(status) != "FAIL")


def _resolves(host: str) -> bool:
    with suppress(OSError):
        return bool(socket.getaddrinfo(host, None))
    return False
