"""The records of one task, each with the place it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tunery.specs.records import Record

TEXT_CLASSIFICATION = "text-classification"
TOKEN_CLASSIFICATION = "token-classification"
QUESTION_ANSWERING = "question-answering"
CHAT = "chat"
PREFERENCE = "preference"
LANGUAGE_MODELING = "language-modeling"


@dataclass(frozen=True)
class Dataset:
    name: str
    task: str
    format: str
    records: list[Record] = field(repr=False)
    places: list[str] = field(repr=False)  # one per record, such as "line 12"
    examples: int  # as read, before any was set aside
    warnings: list[str]

    def where(self, index: int) -> str:
        return f"{self.name}, {self.places[index]}"

    def select(self, indices: Iterable[int]) -> "Dataset":
        """The given records, in the given order. `examples` and `warnings` still describe the source."""
        chosen = list(indices)
        return replace(
            self, records=[self.records[i] for i in chosen], places=[self.places[i] for i in chosen]
        )
