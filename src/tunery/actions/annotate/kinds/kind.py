"""What `data annotate` needs to know of a task. Whatever reads a label raises `BadRow` for a bad one."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.images.pictures import Picture
from tunery.data.images.thumbnails import thumbnail
from tunery.data.provenance import MARKS
from tunery.specs.annotating import AnnotateSpec, Mode
from tunery.specs.records import Prediction, Record

Region = dict[str, Any]
"""An item of a Label Studio result, without the names of its tags."""
_LONGEST_SIDE, _JPEG_QUALITY = 1024, 90


class Kind(ABC):
    field: ClassVar[str]
    """Of a record, which holds its label."""
    modes: ClassVar[tuple[Mode, ...]]
    has_names: ClassVar[bool] = True
    fits_a_cell: ClassVar[bool] = True
    control: ClassVar[tuple[str, str]]
    """Label Studio's tags for the label and for each name."""

    def has_label(self, record: Record) -> bool:
        return self.field in record

    def says_something(self, record: Record) -> bool:
        """False for a label such as "no entities", which is also how a file with no labels can look."""
        return self.has_label(record)

    def without_label(self, record: Record) -> Record:
        return {name: value for name, value in record.items() if name not in (self.field, *MARKS)}

    def names_in(self, record: Record) -> list[str]:
        return []

    def is_blank(self, record: Record) -> bool:
        return "image" not in record and not all(text.strip() for text in self.shown(record).values())

    def shown(self, record: Record) -> dict[str, str]:
        """The input, for people. The last is what a label points into."""
        return {"image": record["image"]["name"]}

    @abstractmethod
    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess: ...

    @abstractmethod
    def difference(self, one: Record, other: Record) -> float:
        """Between two labels of one input, from 0 to 1."""

    @abstractmethod
    def cell(self, record: Record) -> str: ...

    def from_cell(self, record: Record, cell: str, names: LabelNames) -> Record | None:
        """None stands for no label."""
        raise NotImplementedError

    @abstractmethod
    def regions(self, record: Record) -> list[Region]: ...

    @abstractmethod
    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record | None: ...

    def request(self) -> str:
        """What a chat model is told to do."""
        raise NotImplementedError

    def question(self, record: Record) -> Any:
        """The content of the user's message."""
        texts = self.shown(record)
        return "\n\n".join(f"{name}: {text}" if len(texts) > 1 else text for name, text in texts.items())

    def reply(self, record: Record) -> str:
        """As a chat model should give this record's label."""
        return self.cell(record)

    def from_reply(self, record: Record, reply: str, names: LabelNames) -> Record:
        raise NotImplementedError


def viewable(picture: Picture, longest: int | None = _LONGEST_SIDE) -> str:
    return thumbnail(picture, longest, _JPEG_QUALITY)


def unshared(shared: float, one: int, other: int) -> float:
    """One less the F1 of two sets."""
    return 1 - 2 * shared / (one + other) if one + other else 0.0
