"""One class for a text or an image."""

from typing import Any, ClassVar

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds.kind import Kind, Region, viewable
from tunery.actions.annotate.kinds.spans import json_in
from tunery.actions.annotate.label_names import LabelNames
from tunery.specs.annotating import AnnotateSpec, Mode
from tunery.specs.records import Prediction, Record


class _Classes(Kind):
    field, control = "label", ("Choices", "Choice")

    def names_in(self, record: Record) -> list[str]:
        return [record["label"]] if "label" in record else []

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        return Guess({"label": prediction["label"]}, prediction["score"])

    def difference(self, one: Record, other: Record) -> float:
        return float(one["label"] != other["label"])

    def cell(self, record: Record) -> str:
        return str(record["label"])

    def from_cell(self, record: Record, cell: str, names: LabelNames) -> Record | None:
        return {"label": names.meant_by(cell)} if cell.strip() else None

    def regions(self, record: Record) -> list[Region]:
        return [{"value": {"choices": [record["label"]]}}]

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record | None:
        chosen = [name for region in regions for name in region["value"]["choices"]]
        return self.from_cell(record, chosen[0] if chosen else "", names)

    def request(self) -> str:
        return "Classify what the user sends. Reply with exactly one of the labels, and nothing else."

    def from_reply(self, record: Record, reply: str, names: LabelNames) -> Record:
        found = json_in(reply)
        said = str(found["label"]) if isinstance(found, dict) and "label" in found else reply
        return {"label": names.meant_by(said if said in names.names else said.removeprefix("Label:"))}


class TextClasses(_Classes):
    modes: ClassVar[tuple[Mode, ...]] = ("tuned", "few-shot", "zero-shot", "endpoint", "check", "merge")

    def shown(self, record: Record) -> dict[str, str]:
        return {name: record[name] for name in ("text", "text_pair") if name in record}

    def is_blank(self, record: Record) -> bool:
        return not "".join(self.shown(record).values()).strip()


class ImageClasses(_Classes):
    modes = ("tuned", "few-shot", "endpoint", "check", "merge")

    def question(self, record: Record) -> Any:
        return [{"type": "image_url", "image_url": {"url": viewable(record["image"])}}]
