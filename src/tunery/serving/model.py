"""What the routes need of a loaded model."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from tunery.data.dataset import Collector, Dataset
from tunery.data.rows import BadRow, quoted
from tunery.data.values import Cleaner
from tunery.serving.errors import Refusal, require_few
from tunery.serving.settings import (
    MOST_ROW_CHARACTERS,
)
from tunery.serving.stats import Stats
from tunery.specs.records import Prediction, Record
from tunery.tasks.codec import Codec

Result = TypeVar("Result")
_NO_DIGEST = Collector("").digest()  # It is for checks and splits, which a request has none of.
BYTES_WORTH_A_THREAD = 4096
# One, so that only one large request at a time holds the memory that tokenising takes.
_PREPARING = ThreadPoolExecutor(1, "preparing")


@dataclass(frozen=True)
class Part:
    """Memory that a model holds. Models may share a part, and then it counts once."""

    key: Hashable
    bytes: int
    memory: str
    """'main' or 'gpu'."""


@dataclass(frozen=True)
class Answers:
    predictions: list[Prediction]
    warnings: list[str]


class Model(ABC):
    def __init__(self, task: str, codec: Codec, runtime: str, device: str, stats: Stats) -> None:
        self.task, self.codec, self.runtime, self.device, self.stats = task, codec, runtime, device, stats
        self.arriving = 0
        """Requests that were let in, and are being read."""

    @property
    @abstractmethod
    def waiting(self) -> int:
        """Requests."""

    @abstractmethod
    def require_room(self) -> None:
        """Refuses before any work is spent on a request."""

    @abstractmethod
    async def predict(self, inputs: Sequence[Any], size: int) -> Answers:
        """`size` is that of the request, in bytes."""

    async def prepared(self, size: int, work: Callable[..., Result], *arguments: Any) -> Result:
        """A step of reading a request, which counts as waiting meanwhile."""
        self.arriving += 1
        try:
            return await aside(size, work, *arguments)
        finally:
            self.arriving -= 1

    @property
    def input_name(self) -> str:
        """The field that a bare string stands for."""
        first, *others = self.codec.text_fields
        return "text" if others else first

    def record_of(self, given: Any, number: int) -> Record:
        name = self.input_name
        fields = {name: given} if isinstance(given, str) else given
        if not isinstance(fields, Mapping):
            raise BadRow(f'{quoted(given)} is no record. Write it as {{"{name}": "…"}}.')
        if self.codec.media:
            return self.codec.record_asked(fields, number)
        return self.codec.record_asked(Cleaner(MOST_ROW_CHARACTERS).clean(fields), number)

    def dataset_of(self, inputs: Sequence[Any]) -> Dataset:
        entries, size = [], 0
        for number, given in enumerate(inputs, 1):
            try:
                entries.append((f"row {number}", self.record_of(given, number)))
            except BadRow as error:
                raise Refusal(f"Input {number}: {error}") from None
            size += self.codec.size_of(entries[-1][1])
            require_few(size, *self.codec.most_in_a_request)
        return Dataset(
            "the input", self.task, "text", entries, _NO_DIGEST, len(entries), [], {}, None, (), None
        )


async def aside(size: int, work: Callable[..., Result], *arguments: Any) -> Result:
    """Work on a large request would hold up all the others; on a small one, the thread would cost more."""
    if size < BYTES_WORTH_A_THREAD:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_PREPARING, work, *arguments)
