"""Runs a whole workflow on this machine. The same call again keeps the tasks that have succeeded."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, groupby, islice
from pathlib import Path
from typing import Any

from tunery.backends.interrupts import deferred_interrupts
from tunery.backends.local import present_gpus
from tunery.backends.masking import Mask, hiding
from tunery.backends.sandboxes import choosing
from tunery.specs.errors import InputError, Interrupted, count
from tunery.specs.events import Event
from tunery.specs.registry import MODEL_KEYS
from tunery.specs.service.attempts import GroupNews
from tunery.specs.service.log_lines import log_line
from tunery.specs.service.workflows import FINAL, WITH_ITS_GROUP, TaskStatus, WorkflowState, status_of
from tunery.specs.workflows.format import COMMAND, LONGEST_STOP_SECONDS
from tunery.specs.workflows.steps import Step, naming, require_credential, unmet_requirement
from tunery.storage.remote import is_bucket
from tunery.storage.remote.access import Access
from tunery.storage.remote.buckets import Bucket
from tunery.workflows import stores
from tunery.workflows.local_record import OWN_FOLDER, Record
from tunery.workflows.task_process import Orders, TaskProcess

Listener = Callable[[str, Event], object]
_MOST_RESCHEDULES, _GLANCE_SECONDS = 5, 0.2


@dataclass(frozen=True)
class Options:
    at_once: int
    """Groups, of which a lone task is one."""
    sandbox: str | None = None
    overwrite: bool = False


class LocalRun:
    def __init__(
        self, name: str, steps: Sequence[Step], out: Path, options: Options, listener: Listener
    ) -> None:
        self._name, self._given, self._out, self._options = name, steps, out.absolute(), options
        self._listener = listener
        self._payloads = stores.payloads() if any(one.task.credentials for one in steps) else {}
        self._mask = Mask(hiding(self._payloads))
        self._messages: queue.SimpleQueue[tuple[TaskProcess, dict[str, Any]]] = queue.SimpleQueue()
        self._running: dict[str, TaskProcess] = {}
        self._tries = Counter[str]()
        self._gpus = present_gpus() if any(one.resources.gpu for one in steps) else []
        self._first_warnings: dict[str, Event] = {}
        self.warnings: dict[str, None] = {}

    def run(self) -> WorkflowState:
        self._check()
        with Record.opened(self._out, self._name, self._options.overwrite) as record:
            self._record, self._steps = record, {one.task.name: one.for_run(record.id) for one in self._given}
            self._groups = [
                list(steps)
                for _, steps in groupby(
                    self._steps.values(), lambda one: one.group.name if one.group else one.task.name
                )
            ]
            record.claim(list(self._steps), self._options.overwrite)
            self._states = record.kept(self._groups)
            for state in self._states.values():
                if state.status == "succeeded":
                    self._tell(
                        state.name,
                        Event(kind="status", status="kept", message="It succeeded in an earlier run."),
                    )
            with deferred_interrupts() as interrupted:
                try:
                    self._run_all(interrupted)
                finally:
                    for process in self._running.values():
                        process.end()
            if interrupted.is_set():
                raise Interrupted("Interrupted. The same command goes on from the tasks that have succeeded.")
        tasks = list(self._states.values())
        return WorkflowState(
            id=record.id,
            name=self._name,
            status=status_of(tasks),
            tasks=tasks,
            warnings=list(self.warnings),
            created_at=record.created_at,
        )

    def _check(self) -> None:
        """All that can be known to be missing, before anything runs."""
        for step in self._given:
            with naming(step):
                for name, use in step.task.credentials.items():
                    require_credential(name, use, self._payloads.get(name), " --local")
                for source in step.inputs.values():
                    if source.dataset and not source.task:
                        self._require_apart(stores.dataset_at(source.dataset))
                for key in MODEL_KEYS:
                    if isinstance(model := step.task.spec.get(key), str) and Path(model).is_absolute():
                        self._require_apart(Path(model))
                for address in step.addresses:
                    if is_bucket(address.url):
                        Bucket(str(address.url), Access())
            if step.resources.gpu > len(self._gpus):
                wanted = count(step.resources.gpu, "GPU")
                message = f"It asks for {wanted}, and this machine has {len(self._gpus)}."
                self._first_warnings[step.task.name] = Event(kind="warning", message=message)
        if any(step.action == COMMAND for step in self._given):
            choosing.for_a_user(self._options.sandbox)

    def _require_apart(self, path: Path) -> None:
        for name in (step.task.name for step in self._given):
            if path.resolve().is_relative_to(self._out.resolve() / name):
                raise InputError(
                    f"It reads {path}, which the output of {name} would replace. Choose another --out."
                )

    def _run_all(self, interrupted: threading.Event) -> None:
        is_stopping = False
        while self._running or (
            not is_stopping and any(one.status not in FINAL for one in self._states.values())
        ):
            if interrupted.is_set() and not is_stopping:
                is_stopping = True
                for process in self._running.values():
                    process.ask_to_stop()
            if not is_stopping:
                self._start_what_can()
                self._end_the_overdue()
            with suppress(queue.Empty):
                process, message = self._messages.get(timeout=_GLANCE_SECONDS if self._running else 0)
                self._take(process, message, is_stopping)

    def _start_what_can(self) -> None:
        for group in self._groups:
            if not (waiting := [one for one in group if self._states[one.task.name].status == "queued"]):
                continue
            before = [self._states[name] for name in waiting[0].after]
            if lost := next(
                (one for one in before if one.status in FINAL and one.status != "succeeded"), None
            ):
                for step in waiting:
                    self._settle(step, "skipped", f"It needs {lost.name}, which did not succeed.")
            elif all(one.status == "succeeded" for one in before):
                self._start_group(group, waiting, {one.name: one.metrics for one in before})

    def _start_group(
        self, group: list[Step], waiting: list[Step], metrics: dict[str, dict[str, float]]
    ) -> None:
        for step in waiting:
            if reason := unmet_requirement(step.task.require, metrics):
                self._settle(step, "failed", reason)
                return
        is_rejoining = any(one.task.name in self._running for one in group)
        busy = (
            sum(any(one.task.name in self._running for one in other) for other in self._groups)
            if self._running
            else 0
        )
        free = [gpu for gpu in self._gpus if not any(gpu in one.gpus for one in self._running.values())]
        wanted = min(sum(one.resources.gpu for one in waiting), len(self._gpus))
        if is_rejoining or (busy < self._options.at_once and len(free) >= wanted):
            offered = cycle(free or self._gpus)  # A group that wants more than there are shares them.
            for step in waiting:
                self._start(step, list(islice(offered, min(step.resources.gpu, len(self._gpus)))))

    def _start(self, step: Step, gpus: list[str]) -> None:
        name = step.task.name
        orders = Orders(
            step=step,
            out=self._out,
            folder=self._out / OWN_FOLDER / name,
            actions={other: self._steps[other].action for other in step.after},
            sandbox=self._options.sandbox,
            gpus=gpus,
            overwrite=self._record.begin(name),
        )
        self._running[name] = TaskProcess(orders, self._messages)
        self._states[name].status = "running"
        self._tell(name, Event(kind="status", status="running"))
        if name in self._first_warnings:
            self._tell(name, self._first_warnings[name])

    def _end_the_overdue(self) -> None:
        for name, process in list(self._running.items()):
            if name in self._running and (late := self._seconds_late(name)) > 0:
                if self._steps[name].task.checkpoint and late < LONGEST_STOP_SECONDS:
                    process.ask_to_stop()
                else:
                    self._time_out(self._steps[name])

    def _seconds_late(self, name: str) -> float:
        limit = self._steps[name].timeouts.exec_timeout
        return self._states[name].seconds + self._running[name].seconds - limit if limit else 0

    def _time_out(self, step: Step) -> None:
        self._settle(
            step, "failed", f"It ran for longer than its limit of {step.timeouts.exec_timeout:,.0f} s."
        )

    def _take(self, process: TaskProcess, message: dict[str, Any], is_stopping: bool) -> None:
        step = self._steps[name := process.name]
        if "event" in message:
            self._tell(name, Event(**self._mask(message["event"])))
        elif self._running.get(name) is not process:
            return
        elif "group" in message:
            process.has_arrived = True
            process.send(self._news_for(step).model_dump())
        elif message["outcome"] == "succeeded":
            self._states[name].metrics = message["metrics"]
            self._settle(step, "succeeded")
        elif self._seconds_late(name) > 0:
            self._time_out(step)
        elif is_stopping or message["outcome"] == "stopped":
            self._settle(step, "cancelled")
        elif message.get("goes_again") and self._tries[name] < _MOST_RESCHEDULES:
            self._tries[name] += 1
            self._settle(step, "queued", f"{self._mask(message['error'])} It is started again.")
        else:
            self._settle(step, "failed", self._mask(message["error"]))

    def _news_for(self, step: Step) -> GroupNews:
        assert step.group
        have_come = (
            self._states[name].status in FINAL or (name in self._running and self._running[name].has_arrived)
            for name in step.group.members
        )
        return GroupNews(
            is_complete=all(have_come), has_lead_succeeded=self._states[step.group.lead].status == "succeeded"
        )

    def _settle(self, step: Step, status: TaskStatus, why: str | None = None) -> None:
        state = self._states[name := step.task.name]
        if process := self._running.pop(name, None):
            state.seconds += process.seconds
            process.end()
        state.status, state.error = status, why if status in FINAL else None
        if status == "succeeded":
            self._record.finish(state)
        self._tell(name, Event(kind="status", status=status, message=why))
        for other in (self._steps[one] for one in (step.group.members if step.group else ()) if one != name):
            theirs = self._states[other.task.name].status
            if status == "failed" and step.counts and theirs not in FINAL:
                self._settle(other, "failed", name + WITH_ITS_GROUP)
            elif status == "queued" and step.group and step.group.is_strict and theirs == "running":
                self._settle(other, "queued", f"{name}, of its group, is started again.")

    def _tell(self, name: str, event: Event) -> None:
        if event.kind == "warning" and event.message:
            if event.message in self.warnings:
                return
            self.warnings[event.message] = None
        if event.kind != "progress":
            with (self._out / f"{name}.log").open("a", encoding="utf-8") as log:
                log.write(log_line(event))
        self._listener(name, event)
