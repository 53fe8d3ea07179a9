"""Shows events on stderr: a live bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterable
from typing import Self

from rich.console import RenderableType
from rich.progress import BarColumn, Progress, TextColumn

from tunery.cli import terminal
from tunery.cli.trial_table import Board
from tunery.presets.hardware import gigabytes
from tunery.specs.events import Event

_SECONDS_BETWEEN_LINES = 10


class _BarUnderTrials(Progress):
    board: Board | None = None

    def get_renderables(self) -> Iterable[RenderableType]:
        if self.board:
            yield self.board.table(max(self.console.height - 5, 3), self.console.width)
        yield from super().get_renderables()


class ProgressView:
    def __init__(self, first_stage: str = "Reading the data", *, show_warnings: bool = True) -> None:
        self._shows_warnings = show_warnings
        self._console = terminal.console(stderr=True)
        self._live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._bar = _BarUnderTrials(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[details]}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._live,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(first_stage, total=None, details="")
        self._metric = ""
        self._printed_at = self._stage_began = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def __call__(self, event: Event) -> None:
        if event.kind == "warning" and self._shows_warnings:
            self._console.print(f"Warning: {terminal.visible(event.message or '')}", style="yellow")
        elif event.kind == "stage":
            self._begin(terminal.visible(event.message or ""))
            self._line(terminal.visible(event.message or ""), always=True)
        elif event.kind == "trial" and event.search:
            self._bar.board = Board.after(self._bar.board, event)
            if event.search.trial.status == "running":
                self._begin(f"Trial {event.search.trial.number}")
            self._line(terminal.visible(str(event.search.trial)), always=True)
        elif event.kind == "status" and event.status == "paused":
            self._console.print("The job is paused. This waits for `tunery jobs resume`; Ctrl-C leaves.")
        elif event.kind == "status" and event.message and event.status != "failed":
            self._console.print(terminal.visible(f"The job is {event.status}. {event.message}"))
        elif event.kind == "plan":
            self._console.print(
                f"Plan: {terminal.visible(event.message or '')}, {event.total_steps:,} steps, about "
                f"{terminal.rough_duration(event.eta_seconds or 0)} and {gigabytes(event.memory_bytes or 0)} "
                "of memory."
            )
        elif event.kind == "progress" and event.done and event.total:
            left = (time.monotonic() - self._stage_began) / event.done * (event.total - event.done)
            self._advance(event.done, event.total, "", left)
        elif event.kind == "step" and event.step and event.total_steps:
            self._advance(
                event.step, event.total_steps, f"  loss {event.loss:.3f}{self._metric}", event.eta_seconds
            )
        elif event.kind == "evaluation" and event.metrics:
            shown = [f"{terminal.visible(name)} {value:.3f}" for name, value in event.metrics.items()]
            self._metric = f"  held-out {shown[0]}"
            self._line(f"  step {event.step}: held-out {', '.join(shown)}", always=True)

    def _begin(self, title: str) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(title, total=None, details="")
        self._stage_began = time.monotonic()

    def _advance(self, done: int, total: int, figures: str, seconds_left: float | None) -> None:
        details = f"{done}/{total}{figures}  {terminal.duration(seconds_left or 0)} left"
        self._bar.update(self._task, completed=done, total=total, details=details)
        self._line(f"  {details}", always=bool(figures) and done in (1, total) and not self._bar.board)

    def _line(self, text: str, always: bool) -> None:
        if not self._live and (always or time.monotonic() - self._printed_at > _SECONDS_BETWEEN_LINES):
            self._console.print(text)
            self._printed_at = time.monotonic()
