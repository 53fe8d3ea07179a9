"""Turns the file's tree into what `Workflow` takes, and answers for the keys of OSMO that it lacks."""

import re
from collections.abc import Iterator
from typing import Any

from tunery.specs.workflows.bounds import Place
from tunery.workflow_files import scalars
from tunery.workflow_files.document import Document
from tunery.workflow_files.local_files import LocalFiles
from tunery.workflow_files.trees import Node

_ONE_SITE = "The server decides where tasks run."
_WHOLE_INPUTS = "Inputs are fetched whole before the task starts."
_NO_EFFECT = {
    "workflow": {"backend": _ONE_SITE, "labels": "Workflows have no labels."},
    "resource": {
        "topology": "Tasks are placed without regard to racks or zones.",
        "nodesExcluded": "Any node of the pool may be used.",
    },
    "task": {
        "backend": _ONE_SITE,
        "cacheSize": _WHOLE_INPUTS,
        "downloadType": _WHOLE_INPUTS,
        "kpis": "The file is kept with the output, but is not read.",
        "resources": "As in OSMO, a task names one of the workflow's resources, with `resource: NAME`.",
    },
    "dataset": {"metadata": "Datasets have no metadata files.", "labels": "Datasets have no labels."},
}
_OF_A_DATASET = ("name", "path", "localpath", "metadata", "labels")
_UNSET_IF_EMPTY = ("pool", "platform", "resource")


def translate(document: Document, local: LocalFiles) -> Any:
    """Whatever has the wrong shape is passed on as it is, for `Workflow` to refuse."""
    workflow = _unpacked(document.root.entries["workflow"])
    if not isinstance(workflow, dict):
        return workflow
    _drop_idle_keys(document, workflow, "workflow", ())
    for place, resource in _parts(workflow, "resources", ()):
        _drop_idle_keys(document, resource, "resource", place)
    for above, holder in [((), workflow), *_parts(workflow, "groups", ())]:
        for place, task in _parts(holder, "tasks", above):
            _drop_idle_keys(document, task, "task", place)
            _refuse_host_access(document, task, place)
            _warn_of_azure_accounts(document, task, place)
            for inner, file in _parts(task, "files", place):
                local.read_into(file, inner)
            for inner, output in _parts(task, "outputs", place):
                if "update_dataset" in output:
                    raise document.error(
                        (*inner, "update_dataset"),
                        "tunery cannot add to a version of a dataset. Output a new one, with `dataset`.",
                    )
                _dataset(document, output, inner)
            if isinstance(task.get("spec"), dict):
                local.locate_models(task["spec"], (*place, "spec"))
            for inner, one in _parts(task, "inputs", place):
                if (dataset := _dataset(document, one, inner)) is not None:
                    local.locate(dataset, (*inner, "dataset"))
    return workflow


def _unpacked(node: Node, key: str = "", above: str = "") -> Any:
    """Words stay text, since `Workflow` knows which are numbers. A key with nothing after it is left out."""
    if above in ("resources", "credentials"):  # The user chose this key.
        key = ""
    if key == "spec":
        return node.unpacked(scalars.setting, read_keys=False)
    if key == "environment":  # OSMO hands a script Python's True and False.
        return node.unpacked(lambda word: str(scalars.TRUTHS.get(word, word)), read_keys=False)
    if key in ("command", "args", "contents"):
        return node.unpacked(str)
    if isinstance(node.value, list):
        return [_unpacked(one) for one in node.value]
    if isinstance(node.value, str):
        return node.value
    entries = {}
    for name, one in node.value.items():
        if not one.is_null or name == "contents" or "credentials" in (key, above):
            if one.value != "" or name not in _UNSET_IF_EMPTY:
                entries[name] = _unpacked(one, name, key)
        elif name == "dataset" or key == "resources":
            entries[name] = {}
    return entries


def _parts(holder: dict[str, Any], key: str, place: Place) -> Iterator[tuple[Place, dict[str, Any]]]:
    parts = holder.get(key)
    inner = parts.items() if isinstance(parts, dict) else enumerate(parts) if isinstance(parts, list) else ()
    if isinstance(parts, dict) == (key == "resources"):
        yield from (((*place, key, step), part) for step, part in inner if isinstance(part, dict))


def _dataset(document: Document, part: dict[str, Any], place: Place) -> dict[str, Any] | None:
    if isinstance(part.get("dataset"), str):
        part["dataset"] = {"name": part["dataset"]}
    if not isinstance(dataset := part.get("dataset"), dict):
        return None
    if not dataset:
        dataset.update({key: part.pop(key) for key in _OF_A_DATASET if key in part})
    _drop_idle_keys(document, dataset, "dataset", (*place, "dataset"))
    return dataset


def _drop_idle_keys(document: Document, part: dict[str, Any], kind: str, place: Place) -> None:
    for key, reason in _NO_EFFECT[kind].items():
        if part.pop(key, None):
            document.warn((*place, key), f"{key} has no effect in tunery. {reason}")


def _warn_of_azure_accounts(document: Document, task: dict[str, Any], place: Place) -> None:
    for key in ("inputs", "outputs", "checkpoint"):
        for inner, part in _parts(task, key, place):
            if found := re.match(r"azure://(\w+)/", str(part.get("url"))):
                message = f"The account is the one that the credential names. Check that it is {found[1]}."
                document.warn((*inner, "url"), message)


def _refuse_host_access(document: Document, task: dict[str, Any], place: Place) -> None:
    def is_on(key: str) -> bool:
        return str(task.pop(key, "false")).lower() not in ("false", "no", "off", "0")

    if is_on("privileged"):
        message = "tunery runs no privileged tasks. Leave it out, if the task can do without."
        raise document.error((*place, "privileged"), message)
    if is_on("hostNetwork"):
        document.warn(
            (*place, "hostNetwork"),
            "hostNetwork has no effect in tunery. A local task shares the machine's network anyway.",
        )
    mounts = task.pop("volumeMounts", [])
    for index, mount in enumerate(mounts if isinstance(mounts, list) else [mounts]):
        if mount not in ("/dev/shm", "/dev/shm:/dev/shm"):
            raise document.error(
                (*place, "volumeMounts", index),
                "tunery mounts no folder of the host. Give the files as a dataset input, with a localpath.",
            )
        document.warn((*place, "volumeMounts"), "volumeMounts has no effect: a task has its own /dev/shm.")
