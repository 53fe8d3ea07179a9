"""One attempt, from its inputs to its report."""

import os
import shutil
import signal
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from tunery.backends.environment import CACHE_VARIABLE, hub_cache
from tunery.backends.masking import Mask, hiding
from tunery.specs.errors import InputError
from tunery.specs.events import Event
from tunery.specs.registry import facts_of
from tunery.specs.service.attempts import RESULT_FILE, Assignment, Ending, Order, Reservation
from tunery.specs.workflows.format import COMMAND
from tunery.storage.addresses import AddressGuard, host_and_port
from tunery.storage.egress import Egress
from tunery.worker.child import Child
from tunery.worker.link import Conflict, Link, ServerFault
from tunery.worker.relay import Relay
from tunery.worker.reporter import Reporter
from tunery.worker.running import OUT, task_folder
from tunery.worker.transfers import CheckpointSender, Transfers

_SECONDS_TO_SAVE = 600
_SECONDS_TO_BE_ASSIGNED = 30
"""Before that a worker has no work to lose, so it does not wait a day for a server that has gone."""


class Attempt:
    patience: float = _SECONDS_TO_BE_ASSIGNED

    def __init__(self, url: str, token: str, folder: Path, child: Child) -> None:
        self._folder, self._child = folder, child
        self._link = Link(url, token, folder, leave=child.exit_together)
        self._job = Assignment(**self._link.call("GET", "", patience=self.patience))
        self._caches = Path(os.environ[CACHE_VARIABLE])
        hidden = {
            value: "***"
            for name, value in self._job.secrets.items()
            if not name.endswith(("URL", "USERNAME"))
        }
        hidden |= hiding(self._job.workflow.payloads if self._job.workflow else {})
        self._mask = Mask(hidden | {f"{folder}{os.sep}": "", str(folder): ".", str(self._caches): "(cache)"})
        self._transfers = Transfers(self._link)
        self._relay = Relay(self._link, self._transfers, folder)
        self._reporter = Reporter(self._link, self._job, self._obey)
        self._stopping = self._is_ordered_to_stop = False
        self._settings: dict[str, Any] = {}
        """That the place where it runs adds to the spec."""

    def run(self) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: self._stop())
        self._begin_reporting()
        try:
            with ExitStack() as stack:
                ending = self._work(self._variables(stack))
        except InputError as refusal:
            ending = Ending(outcome="failed", error=str(refusal))
        except ServerFault as fault:
            ending = Ending(outcome="fault", error=str(fault))
        except OSError as error:
            ending = Ending(outcome="fault", error=f"The job's worker failed: {error.strerror}.")
        self._end(ending)

    def _begin_reporting(self) -> None:
        threading.Thread(target=self._reporter.run, daemon=True).start()

    def _end(self, ending: Ending) -> NoReturn:
        self._reporter.flush()
        try:
            self._report(ending)
        except (Conflict, ServerFault) as fault:
            self._report(Ending(outcome="fault", error=str(fault)))
        except InputError as refusal:
            self._report(Ending(outcome="failed", error=str(refusal)))
        self._child.exit_together()

    def _report(self, ending: Ending) -> None:
        try:
            self._link.call("POST", "/end", ending)
        except Conflict:
            self._transfers.forget()
            self._send_files(ending)
            self._link.call("POST", "/end", ending)

    def _work(self, variables: dict[str, str]) -> Ending:
        job, child = self._job, self._child
        child.send({"action": job.action, "variables": variables})
        printing = threading.Thread(target=self._pass_output_on, daemon=True)
        printing.start()
        inputs = self._fetch_inputs() | (job.input_ids if facts_of(job.action).leads else {})
        told = job.model_dump(include={"spec", "output"}) | {"inputs": inputs, "settings": self._settings}
        child.send(told | {"workflow": job.workflow and job.workflow.model_dump()})
        checkpoints = CheckpointSender(
            self._transfers, lambda message: self._tell(kind="warning", message=message)
        )
        report = self._follow(checkpoints)
        child.end()
        printing.join(1)
        if report is None:
            report = (
                {"outcome": "stopped"}
                if self._stopping
                else {"outcome": "fault", "error": child.cause_of_death()}
            )
        whole = {
            "spec": self._mask(report.pop("spec", {}), longest=None),
            "datasets": report.pop("datasets", {}),
        }
        ending = Ending(**self._mask(report) | whole)
        checkpoints.close(send_last=ending.outcome != "succeeded")
        if ending.outcome == "succeeded":
            self._send_files(ending)
        return ending

    def _send_files(self, ending: Ending) -> None:
        ending.files = self._transfers.send(self._folder / OUT, with_hidden=self._job.action == COMMAND)
        ending.result = self._link.upload(self._folder / RESULT_FILE).id

    def _fetch_inputs(self) -> dict[str, str]:
        """Gives the path of each. It is the same in every attempt, because checkpoints record it."""
        paths, workflow = {}, self._job.workflow
        for name, files in self._job.inputs.items():
            folder = f"./models/{self._job.model}" if name == "model" else f"./inputs/{name}"
            if workflow and name != "model" and (source := workflow.step.inputs.get(name)):
                chosen = workflow.step.taken_from(source, (file.path for file in files))
                files = [
                    file.model_copy(update={"path": chosen[file.path]})
                    for file in files
                    if file.path in chosen
                ]
                folder = f"{task_folder(workflow)}/{name}"
            self._transfers.fetch_input(files, self._folder / folder)
            paths[name] = f"{folder}/{files[0].path}" if len(files) == 1 else folder
        try:
            self._transfers.fetch_checkpoint(self._job.checkpoint, self._folder / OUT)
        except InputError as loss:
            shutil.rmtree(self._folder / OUT)
            self._tell(kind="warning", message=f"The checkpoint is lost, so the job starts over. {loss}")
        return paths

    def _follow(self, checkpoints: CheckpointSender) -> dict[str, Any] | None:
        for message in self._child.messages():
            if "event" in message:
                self._tell(**message["event"])
            elif "snapshot" in message:
                checkpoints.offer(message["step"], self._folder / message["snapshot"])
            elif "keep" in message:
                self._transfers.send_checkpoint(message["keep"], self._folder / OUT)
                self._child.send({})
            elif "question" in message:
                self._child.send(self._relay.answer(**message["question"]))
            elif "reserve" in message:
                self._reserve(Reservation(**message["reserve"]))
                self._child.send({})
            else:
                return message
        return None

    def _reserve(self, needed: Reservation) -> None:
        self._reporter.flush()
        if Order(**self._link.call("POST", "/reservation", needed)).stop:
            self._child.exit_together()

    def _variables(self, stack: ExitStack) -> dict[str, str]:
        variables = hub_cache(self._caches / self._job.cache, os.environ)
        if (allowed := self._job.allowed_addresses) is not None:
            hub = host_and_port(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")
            proxy = stack.enter_context(Egress(AddressGuard([*allowed, "{}:{}".format(*hub)]))).url
            routes = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ""}
            variables |= routes | {name.upper(): value for name, value in routes.items()}
        return variables | self._job.secrets

    def _pass_output_on(self) -> None:
        for line in self._child.output():
            self._tell(kind="log", message=line)

    def _tell(self, **fields: Any) -> None:
        self._reporter.add(Event(**self._mask(fields)))

    def _obey(self) -> None:
        self._is_ordered_to_stop = True
        self._stop()

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._child.ask_to_stop()
            deadline = threading.Timer(_SECONDS_TO_SAVE, self._child.end)
            deadline.daemon = True
            deadline.start()
