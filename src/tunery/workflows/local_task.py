"""The process of one task of a local run. It exchanges lines of JSON with the runner, and dies with it."""

import json
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from tunery import actions
from tunery.actions import staging
from tunery.backends.exchange import Exchange, report_of
from tunery.backends.interpreter import collect_less_garbage
from tunery.backends.sandboxes import choosing
from tunery.backends.sandboxes.interface import Enclosure, Sandbox
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError, Rescheduled, TuneryError
from tunery.specs.events import Event
from tunery.specs.registry import facts_of
from tunery.specs.service.attempts import GroupNews
from tunery.specs.workflows.format import COMMAND, DeploySpec
from tunery.specs.workflows.steps import Source
from tunery.storage import remote
from tunery.storage.files import remove_folder
from tunery.storage.remote.access import Access
from tunery.workflows import running, stores
from tunery.workflows.task_process import Orders


class _OnThisMachine:
    def __init__(self, orders: Orders, runner: Exchange) -> None:
        self._orders, self._runner = orders, runner
        self.folder, self.gpus, self.hosts = orders.folder, orders.gpus, dict[str, str]()
        self.payloads = stores.payloads() if orders.step.task.credentials else {}

    def access(self, url: str) -> Access:
        return Access()

    def sandbox(self) -> tuple[Sandbox, Enclosure | None]:
        return choosing.for_a_user(self._orders.sandbox), None

    def ask_about_group(self) -> GroupNews:
        self._runner.send(group=True)
        return GroupNews(**self._runner.receive())

    def offer_ports(self, connect: Callable[[int], socket.socket]) -> None:
        """They are this machine's own."""

    def deploy(self, spec: DeploySpec, tell: Callable[[str], None]) -> list[dict[str, Any]]:
        """With no server to keep it running, it is only started and asked."""
        source = self._orders.step.roles.get("model")
        model = f"{spec.name}={self._orders.out / str(source.task) if source else spec.model}"
        words = ["serve", model, "--port", "0", *(["--device", spec.device] if spec.device else [])]
        tell("Starting the model")
        command = [sys.executable, "-P", "-m", "tunery", *words, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                if "url" not in (first := json.loads(server.stdout.readline() or "{}")):
                    raise TuneryError(first.get("error", "The model's server has died."))
                answers = _ask(first["url"], spec) if spec.ask else []
            finally:
                server.kill()
        tell(f"It works. To keep it running: {shlex.join(['tunery', 'serve', model])}")
        return answers

    def files_in(self, source: Source) -> tuple[Path, dict[str, str]]:
        take = partial(self._orders.step.taken_from, source)
        if source.task:
            folder = self._orders.out / source.task
            return folder, take(running.files_of(self._orders.actions[source.task], folder))
        assert source.dataset
        path = stores.dataset_at(source.dataset)
        if path.is_file():
            return path.parent, take([path.name])
        return path, take(stores.files_below(path, leaving_out=self._orders.out))

    def run_action(self, context: Context) -> running.Result:
        step, out = self._orders.step, context.out
        assert out
        paths = {role: self._path_of(role, source) for role, source in step.roles.items()}
        spec = parsing.build(
            parsing.spec_class(step.action),
            step.task.spec,
            {"model": paths["model"]} if "model" in paths else {},
        )
        file = step.task.output or (
            None if getattr(spec, "model", None) and step.action == "curate" else facts_of(step.action).file
        )
        out.mkdir(parents=True, exist_ok=True)
        gives = facts_of(step.action).gives
        own = replace(
            context,
            out=gives and (out / file if file else out),
            overwrite=self._orders.overwrite or gives != "model",
        )
        run = staging.with_local_inputs(partial(actions.run, step.action))
        result: running.Result = run(spec, Inputs(paths.get("data"), paths.get("eval")), own).model_dump(
            mode="json"
        )
        return result

    def _path_of(self, role: str, source: Source) -> str:
        if source.url and not any(source.patterns):
            return source.url
        if role == "model":
            return str(self._orders.out / str(source.task))
        if source.url:
            paths = remote.fetch(source.url, self.folder / role, Access(), sys.maxsize, source.wanted)
            return str(paths[0] if len(paths) == 1 else self.folder / role)
        folder, chosen = self.files_in(source)
        if len(chosen) == 1:
            return str(folder / next(iter(chosen)))
        if not (source.path or any(source.patterns)):
            return str(folder)
        stores.copy(folder, chosen, self.folder / role)
        return str(self.folder / role)


def _ask(url: str, spec: DeploySpec) -> list[dict[str, Any]]:
    key = {"Authorization": f"Bearer {os.environ.get('TUNERY_SERVE_KEY', 'none')}"}
    answer = httpx.post(
        f"{url}/models/{spec.name}/predict",
        json={"inputs": spec.ask},
        headers=key,
        timeout=600,
        trust_env=False,
    )
    if not answer.is_success:
        raise InputError(f"The model does not take what spec.ask has. {answer.json()['error']}")
    return list(answer.json()["predictions"])


def _run(runner: Exchange) -> dict[str, Any]:
    orders = Orders(**runner.receive())
    step, around = orders.step, _OnThisMachine(orders, runner)
    out = orders.out / step.task.name
    context = Context(out, listeners=[lambda event: runner.send(event=event.model_dump(exclude_none=True))])
    if step.action == COMMAND or orders.overwrite:
        remove_folder(out)
    if step.action == COMMAND:
        for name, source in step.inputs.items():
            if not source.url:
                stores.copy(*around.files_in(source), around.folder / name)
    result, datasets = running.run(step, around, context, lambda: around.run_action(context))
    for name, paths in datasets.items():
        saved = stores.save_dataset(name, out, paths)
        context.emit(Event(kind="log", message=f"The dataset {name}:{saved.name} is in {saved}."))
    return {"outcome": "succeeded", "metrics": result.get("metrics", {})}


def main() -> None:
    collect_less_garbage()
    runner = Exchange()
    try:
        report = _run(runner)
    except Exception as error:  # noqa: BLE001 - the boundary of a task, where any failure is reported
        report = report_of(error) | {"goes_again": isinstance(error, Rescheduled)}
    sys.stdout.flush()
    runner.send(**report)
    runner.receive()  # The runner ends this process, which is quicker than unloading torch.


if __name__ == "__main__":
    main()
