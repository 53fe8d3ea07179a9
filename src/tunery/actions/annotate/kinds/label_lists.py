"""Any number of classes for a text."""

import json

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds.classes import TextClasses
from tunery.actions.annotate.kinds.kind import Region, unshared
from tunery.actions.annotate.kinds.spans import json_in
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.rows import BadRow
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.records import Prediction, Record

_NONE = "(none)"
"""An empty cell stands for a row that nobody has labelled."""


class LabelLists(TextClasses):
    field, modes = "labels", ("tuned", "few-shot", "endpoint", "check", "merge")

    def says_something(self, record: Record) -> bool:
        return bool(record.get("labels"))

    def names_in(self, record: Record) -> list[str]:
        return list(record.get("labels", ()))

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        """As sure as its most doubtful decision."""
        scores = {name: one for name, one in prediction["scores"].items() if name in (spec.labels or [name])}
        given = [name for name in prediction["labels"] if name in scores]
        return Guess(
            {"labels": given}, min(one if name in given else 1 - one for name, one in scores.items())
        )

    def difference(self, one: Record, other: Record) -> float:
        ours, theirs = set(one["labels"]), set(other["labels"])
        return unshared(len(ours & theirs), len(ours), len(theirs))

    def cell(self, record: Record) -> str:
        return "; ".join(record["labels"]) or _NONE

    def from_cell(self, record: Record, cell: str, names: LabelNames) -> Record | None:
        parts = [cell.strip()] if cell.strip() in names.names else cell.split(";")
        return _listing([] if cell.strip().lower() == _NONE else parts, names) if cell.strip() else None

    def regions(self, record: Record) -> list[Region]:
        return [{"value": {"choices": record["labels"]}}]

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record | None:
        return _listing([name for region in regions for name in region["value"]["choices"]], names)

    def request(self) -> str:
        return "Reply with a JSON list of all the labels that apply to what the user sends, and nothing else."

    def reply(self, record: Record) -> str:
        return json.dumps(record["labels"], ensure_ascii=False)

    def from_reply(self, record: Record, reply: str, names: LabelNames) -> Record:
        if not isinstance(found := json_in(reply), list):
            raise BadRow("it is no JSON list of labels.")
        return _listing(list(map(str, found)), names)


def _listing(written: list[str], names: LabelNames) -> Record:
    return {"labels": list(dict.fromkeys(names.meant_by(one.strip()) for one in written if one.strip()))}
