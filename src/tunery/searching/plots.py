"""How a search went, and which settings mattered."""

from itertools import accumulate
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from tunery.searching.sampling import FEWEST_TO_LEARN_FROM
from tunery.specs.registry import lower_is_better
from tunery.specs.search_results import AutomlResult, SearchTrial, shown_value
from tunery.specs.search_space import Range, Space

_LOOKS: dict[str, dict[str, Any]] = {
    "stopped": {"marker": "o", "color": "grey", "fillstyle": "none", "label": "stopped early"},
    "succeeded": {"marker": "o", "color": "C0", "label": "finished"},
    "default": {"marker": "s", "color": "black", "markersize": 7, "label": "the default"},
    "best": {"marker": "*", "color": "C1", "markersize": 16, "label": "the best"},
}
_MOST_PANELS, _COLUMNS = 6, 3


def progress(result: AutomlResult, file: Path) -> None:
    figure = Figure(figsize=(9, 5), dpi=120, layout="constrained")
    axes = figure.subplots()
    finished = [one for one in result.trials if one.status == "succeeded"]
    best = [*accumulate((one.metrics[result.metric] for one in finished), _better(result))]
    places = [one.number for one in finished]
    axes.step([*places, len(result.trials)], [*best, best[-1]], where="post", color="C1", label="best so far")
    _scatter(axes, result, lambda trial: trial.number)
    if failed := [one.number for one in result.trials if one.status == "failed"]:
        at_the_foot = axes.get_xaxis_transform()
        axes.plot(failed, [0.02] * len(failed), "x", color="C3", transform=at_the_foot, label="failed")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="trial", ylabel=_title(result))
    figure.suptitle(
        f"{result.search['algorithm']}: trial {result.best_trial} of {len(result.trials)} is the best"
    )
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(file)


def importance(result: AutomlResult, space: Space, file: Path) -> None:
    keys = list(result.importance or space)[:_MOST_PANELS]
    rows = -(-len(keys) // _COLUMNS)
    figure = Figure(figsize=(10, 2.6 + 2.6 * rows), dpi=120, layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[1, max(rows, 0.01)])
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    bars = above.subplots()
    if result.importance:
        bars.barh(list(result.importance), [100 * share for share in result.importance.values()])
        bars.invert_yaxis()
        bars.set(
            title="How much each setting mattered",
            xlabel="% (only a rough guide, unless there are dozens of trials)",
        )
    else:
        words = f"It takes {FEWEST_TO_LEARN_FROM} trials of like length to tell which settings mattered."
        bars.text(0.5, 0.5, words, ha="center")
        bars.set_axis_off()
    for place, key in enumerate(keys):
        axes = below.add_subplot(rows, _COLUMNS, place + 1)
        _panel(axes, result, key, space)
        axes.set(xlabel=key, ylabel=result.metric if place % _COLUMNS == 0 else "")
    if keys:
        below.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(file)


def _panel(axes: Any, result: AutomlResult, key: str, space: Space) -> None:
    if isinstance(dimension := space[key], Range):
        _scatter(axes, result, lambda trial: trial.settings.get(key))
        if dimension.log:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if dimension.max < 50 * dimension.min else (1,))
            )
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        return
    names = list(dict.fromkeys(map(shown_value, [*dimension, result.trials[0].settings.get(key)])))
    _scatter(axes, result, lambda trial: names.index(shown_value(trial.settings.get(key))))
    axes.set_xticks(range(len(names)), [name[-18:] for name in names], parse_math=False)
    axes.margins(x=0.2)


def _scatter(axes: Any, result: AutomlResult, place: Any) -> None:
    scored = [one for one in result.trials if one.metrics and place(one) is not None]
    groups: dict[str, list[SearchTrial]] = {
        "stopped": [one for one in scored if one.status == "stopped"],
        "succeeded": [one for one in scored if one.status == "succeeded"],
        "best": [one for one in scored if one.number == result.best_trial],
        "default": [one for one in scored if one.number == 1],
    }
    for name, trials in groups.items():
        if trials:
            scores = [one.metrics[result.metric] for one in trials]
            axes.plot([place(one) for one in trials], scores, linestyle="", **_LOOKS[name])
    axes.margins(y=0.1)
    axes.grid(alpha=0.25)


def _better(result: AutomlResult) -> Any:
    return min if lower_is_better(result.metric) else max


def _title(result: AutomlResult) -> str:
    direction = " (lower is better)" if lower_is_better(result.metric) else ""
    return f"{result.metric} on {result.validation_examples:,} validation rows{direction}"
