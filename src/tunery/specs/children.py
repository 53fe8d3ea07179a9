"""Jobs that an action starts and waits for. Here they take turns; on a server they are queued like any."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tunery.specs.errors import InputError

Key = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,59}$")]
_Prefix = Annotated[str, Field(max_length=200)]


class InputsChanged(InputError):
    """No fault of the child that finds it, so it is not that child's outcome."""


class Child(BaseModel):
    """It reads its parent's data. Its `spec` names a model as its parent's does."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    key: Key = Field(description="A key that was started before is not started again.")
    action: str = Field(max_length=100)
    spec: dict[str, Any]
    name: str = Field(min_length=1, max_length=100)
    begins_with: dict[Key, _Prefix] = Field(
        {}, max_length=8, description="Its folder begins with these children's files, those under a prefix."
    )
    reads: dict[Key, Key] = Field({}, max_length=8, description="Children's folders, by the input's name.")
    needs_eval: bool = Field(False, description="Whether it gets its parent's evaluation data.")


class Outcome(BaseModel):
    key: str
    result: dict[str, Any] | None = None
    error: str | None = None
    is_refusal: bool = False
    """Whether the error lies in the data, the model or the spec."""
    seconds: float = 0


class Children(ABC):
    at_once: int = 1
    seconds: float = 0
    """The time for which any of them has been at work, since this process began."""

    @abstractmethod
    def start(self, child: Child) -> str | None:
        """Gives the id of its job, on a server."""

    @abstractmethod
    def wait(self, keys: Collection[str], most_seconds: float | None = None) -> list[Outcome]:
        """For those that have ended. It may come back early, with none."""

    @abstractmethod
    def folder(self, key: str) -> Path:
        """What it wrote. Only to be read."""

    @abstractmethod
    def discard(self, key: str, sparing: str | None = None) -> None:
        """Ends it if need be, and removes its files, other than those under a prefix."""

    def run(self, child: Child) -> Outcome:
        self.start(child)
        while not (ended := self.wait([child.key])):
            pass
        return ended[0]
