"""The trials of a search as a table: while they run, and at the end."""

from collections.abc import Mapping
from dataclasses import dataclass

from rich.table import Table

from tunery.cli import terminal
from tunery.specs.events import Event
from tunery.specs.registry import lower_is_better
from tunery.specs.search_results import TrialState, shown_value

_HEADINGS = {
    "learning_rate": "rate",
    "batch_size": "batch",
    "freeze_layers": "frozen",
    "label_smoothing": "smoothing",
}
_ORDER = ("running", "succeeded", "paused", "stopped", "failed")
_WIDTH_WITHOUT_SETTINGS, _WIDEST_VALUE = 42, 18


@dataclass(frozen=True)
class Board:
    """It never changes, because another thread draws it."""

    trials: Mapping[int, TrialState]
    metric: str
    best: int | None
    note: str | None = None

    @classmethod
    def after(cls, earlier: "Board | None", event: Event) -> "Board":
        state = event.search
        assert state
        trials = {**(earlier.trials if earlier else {}), state.trial.number: state.trial}
        left = "" if event.eta_seconds is None else f", {terminal.rough_duration(event.eta_seconds)} left"
        note = f"{event.done}{f' of {event.total}' * bool(event.total)} done{left}"
        return cls(trials, state.metric, state.best, note)

    def table(self, most_rows: int, width: int) -> Table:
        """The leading trials, always with the default, and with as many settings as fit."""
        ordered = sorted(self.trials.values(), key=self._place)
        shown = [one for one in ordered if one.number == 1 or one in ordered[: most_rows - 1]]
        columns, room = {}, width - _WIDTH_WITHOUT_SETTINGS
        for key in ordered[0].settings:
            heading = _HEADINGS.get(name := key.rpartition(".")[2], name)
            cells = [terminal.visible(shown_value(one.settings.get(key)))[-_WIDEST_VALUE:] for one in shown]
            if (room := room - 2 - max(map(len, [heading, *cells]))) >= 0:
                columns[heading] = cells
        table = terminal.table("trial", self.metric, *columns, "steps", "")
        table.caption, table.caption_justify = self.note, "left"
        for place, one in enumerate(shown):
            table.add_row(
                f"{one.number}{' default' * (one.number == 1)}",
                f"{one.metrics[self.metric]:.3f}" if self.metric in one.metrics else "",
                *(cells[place] for cells in columns.values()),
                f"{one.steps}/{one.total_steps}" if one.steps < one.total_steps else str(one.steps or ""),
                "best" if one.number == self.best else "" if one.status == "succeeded" else one.status,
                style="bold" if one.number == self.best else None,
            )
        return table

    def _place(self, trial: TrialState) -> tuple[float, ...]:
        score = trial.metrics.get(self.metric, 0) * (1 if lower_is_better(self.metric) else -1)
        return _ORDER.index(trial.status), trial.number != self.best, not trial.metrics, score, trial.number
