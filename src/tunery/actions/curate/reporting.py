"""The report that stays beside curated data, and the warnings about what the stages did."""

from collections.abc import Iterator
from typing import Any

from pydantic import ConfigDict

from tunery.data.curation.judging import Judgement
from tunery.specs.curation import CurateResult, CurateSpec, StageReport
from tunery.specs.errors import count
from tunery.storage.documents import Document

_LARGE_SHARE = 0.3
_FILTERS = ("html", "language", "quality", "repetition", "near-duplicates", "overlap")


class Report(Document):
    """The result, less its paths. Its version is also that of the file of removed rows."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def of(cls, result: CurateResult) -> "Report":
        facts: dict[str, Any] = result.model_dump(
            exclude={"out", "files", "removed_file", "report", "reused"}
        )
        return cls(**facts)


def warnings_about(
    spec: CurateSpec, stages: list[StageReport], judgement: Judgement, removed_file: str
) -> Iterator[str]:
    rows = len(judgement.verdicts)
    if sum(stage.removed for stage in stages) == rows:
        yield f"No row was kept. {removed_file} gives the reason for each."
    for stage in stages:
        if stage.name in _FILTERS and stage.removed > _LARGE_SHARE * rows:
            yield (
                f"The {stage.name} stage removed {stage.removed / rows:.0%} of the rows. Look at them in "
                f"{removed_file}; to keep them, add --set skip={stage.name}."
            )
        elif stage.name == "language" and stage.removed and not spec.language.keep:
            kept = ", ".join(judgement.choices["language.keep"])
            yield (
                f"Removed {count(stage.removed, 'row')} in languages other than {kept}. "
                "To keep them, set language.keep, or skip=language."
            )
    if judgement.conflicting and spec.duplicates.conflicts == "keep":
        yield (
            f"{count(judgement.conflicting, 'row')} have the same input as a row with another answer. One of "
            "each answer was kept; see duplicates.conflicts."
        )
