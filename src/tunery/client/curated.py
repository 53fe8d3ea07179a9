"""Brings the files of a curation job to where a local run would have written them."""

import shutil
from pathlib import Path
from typing import Any

from tunery.client import folders
from tunery.client.transport import Transport
from tunery.data.curation.destination import Destination


def download(
    transport: Transport, job: str, result: dict[str, Any], destination: Destination
) -> dict[str, Any]:
    """Returns the result with this machine's paths."""
    staged = destination.folder / f".{destination.data.name}.download"
    folders.download(transport, ("jobs", job), staged, overwrite=True)
    [(data, rows)] = result["files"].items()
    ours = {
        data: destination.data,
        result["removed_file"]: destination.removed,
        result["report"]: destination.report,
    }
    (whole := staged / ".whole").mkdir(exist_ok=True)
    names = {Path(theirs).name: path.name for theirs, path in ours.items()}
    try:
        for file in transport.files("jobs", job):
            (target := whole / names.get(file.path, file.path)).parent.mkdir(exist_ok=True)
            (staged / file.path).replace(target)
        destination.take(whole)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return result | {
        "out": str(destination.out),
        "files": {str(destination.data): rows},
        "removed_file": str(destination.removed),
        "report": str(destination.report),
    }
