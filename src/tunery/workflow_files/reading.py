"""From a file to a checked workflow and its steps."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from tunery.specs.errors import suggest
from tunery.specs.registry import TASKS
from tunery.specs.workflows.format import REQUIREMENT, Workflow
from tunery.specs.workflows.graph import GraphError, steps_of
from tunery.specs.workflows.outline import Outline
from tunery.specs.workflows.steps import Step
from tunery.storage.spec_files import read_text
from tunery.workflow_files import templates, trees
from tunery.workflow_files.document import Document
from tunery.workflow_files.explaining import explain
from tunery.workflow_files.local_files import LocalFiles
from tunery.workflow_files.text import Text
from tunery.workflow_files.translating import translate

_SECTIONS = ("workflow", templates.DEFAULTS, "version")


@dataclass(frozen=True)
class WorkflowFile:
    workflow: Workflow
    steps: list[Step]
    warnings: list[str]
    rendered: str
    """The text that Jinja made, without `default-values`."""


def read_workflow(
    path: Path | str, values: Mapping[str, object] = {}, datasets: Mapping[str, Path] = {}
) -> WorkflowFile:
    """`values` win over `default-values`. `datasets` has a local path for dataset inputs, by name."""
    path = Path(path)
    file = Text(path, re.sub(r"\r\n?", "\n", read_text(path, "workflow")))
    text, warnings = templates.render(file, values)
    document = _document(text)
    local = LocalFiles(document, datasets)
    try:
        workflow = Workflow.model_validate(translate(document, local))
        steps = steps_of(workflow)
    except ValidationError as error:
        raise explain(document, error) from None
    except GraphError as error:
        raise document.error(error.place, str(error), error.quote) from None
    local.require_all_used()
    _warn_of_unknown_metrics(document, workflow)
    return WorkflowFile(workflow, steps, warnings + document.warnings, text.content.strip("\n") + "\n")


def _document(text: Text) -> Document:
    root = trees.parse(text)
    if root is None or "workflow" not in root.entries:
        raise text.error(
            root.line if root else None, "It has no `workflow:`. Put the name and the tasks below that key."
        )
    for key, node in root.keys.items():
        if key not in _SECTIONS:
            is_inner = key in Workflow.model_fields
            hint = "Indent it below `workflow:`." if is_inner else suggest(key[:100], _SECTIONS)
            raise text.error(node.line, f"A file has no key '{key[:100]}' at its top. {hint}")
    if (version := root.entries.get("version")) and version.value not in ("2", "2.0"):
        raise text.error(version.line, "tunery reads version 2 of OSMO's format. Write `version: 2`.")
    return Document(text, root)


def _warn_of_unknown_metrics(document: Document, workflow: Workflow) -> None:
    """Otherwise a slip would show only once the model had been trained."""
    known = sorted({metric for task in TASKS.values() for metric in task.metrics})
    scripts = {entry.task.name for entry in Outline(workflow) if not entry.task.action}
    for entry in Outline(workflow):
        for index, parts in enumerate(map(REQUIREMENT.fullmatch, entry.task.require)):
            if parts and parts[1] not in scripts and parts[2] not in known:
                message = f"'{parts[2]}' is none of the usual metrics. {suggest(parts[2], known)}"
                document.warn((*entry.place, "require", index), message)
