"""What an action is given: its inputs, and the place where it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tunery.specs.children import Children
from tunery.specs.errors import StopTraining
from tunery.specs.events import Event
from tunery.specs.records import Prediction, Record

Callback = Callable[[Event], object]
Metric = Callable[[Sequence[Record], Sequence[Prediction]], float | Mapping[str, float]]


class Reserve(Protocol):
    def __call__(self, memory_bytes: int, disk_bytes: int = 0, /) -> None: ...


@dataclass(frozen=True)
class Inputs:
    data: Any
    eval: Any = None
    checkpoint: Path | None = None
    metric: Metric | None = None
    folders: Mapping[str, Path] = field(default_factory=dict)
    """What other children of the same parent wrote."""


@dataclass
class Context:
    out: Path | None = None
    overwrite: bool = False
    listeners: list[Callback] = field(default_factory=list)
    should_stop: Callable[[], bool] = lambda: False
    warnings: list[str] = field(default_factory=list)
    finish_early: bool = False
    reserve: Reserve = lambda memory_bytes, disk_bytes=0: None
    """Told what the work needs, before it takes it. A server may end the attempt."""
    children: Children | None = None
    """Given by a server. Without one, an action runs its children itself."""
    keep: Callable[[], None] = lambda: None
    """Returns once `out`, as it is now, would outlast this machine."""

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                listener(event)
            except StopTraining:
                self.finish_early = True

    def for_part(self, title: str = "", out: Path | None = None, *, quiet: bool = False) -> "Context":
        """For an action that is a part of this one. It keeps its warnings to itself."""

        def pass_on(event: Event) -> None:
            if event.kind == "stage" and title:
                self.stage(f"{title}: {event.message}")
            elif event.kind not in ("warning", "finished"):
                self.emit(event)

        return Context(out, True, [] if quiet else [pass_on], self.should_stop, reserve=self.reserve)

    def stage(self, message: str) -> None:
        self.emit(Event(kind="stage", message=message))

    def progress(self, done: int, total: int) -> None:
        self.emit(Event(kind="progress", done=done, total=total))

    def warn(self, *messages: str) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                self.emit(Event(kind="warning", message=message))
