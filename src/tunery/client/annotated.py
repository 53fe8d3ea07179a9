"""Brings the review files of an annotation job to where a local run would have written them."""

from pathlib import Path
from typing import Any

from tunery.client import Client
from tunery.data import review_files


def download_review(client: Client, job: str, result: dict[str, Any], out: Path) -> dict[str, Any]:
    """Call it before `out` is written. Returns the result with this machine's paths."""
    if result["mode"] == "merge":
        return result
    changes: dict[str, Any] = {"warnings": [*result["warnings"], *review_files.clear_away(out)]}
    for key in review_files.RESULT_FIELDS:
        if theirs := result[key] and Path(result[key]):
            changes[key] = str(
                client.jobs.download(job, review_files.beside(out, theirs.suffix), file=theirs.name)
            )
    return result | changes
