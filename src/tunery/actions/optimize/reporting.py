"""What `optimize` tells of its choice: the final score and how sure it is, a plot, and a card."""

from pathlib import Path
from typing import Any

from tunery.actions.cards import derived_card, table
from tunery.actions.comparing import Measured
from tunery.exporting.gate import points_lost
from tunery.specs.context import Context
from tunery.specs.results import Candidate, OptimizeResult
from tunery.tasks.answering import Answerer
from tunery.tasks.codec import Encoded

PLOT_FILE = "optimize.png"


def compare(
    source: Answerer, chosen: Answerer, encoded: Encoded, metric: str, context: Context
) -> dict[str, Any]:
    before, after = (
        Measured.of(source.codec, encoded, runner.outputs(encoded, context.progress))
        for runner in (source, chosen)
    )
    return {
        "source_metrics": before.metrics,
        "metrics": after.metrics,
        "drop": points_lost(before.metrics[metric], after.metrics[metric]),
        "drop_error": 100 * before.error_against(after, metric),
    }


def doubts(result: OptimizeResult, max_drop: float) -> list[str]:
    warnings = []
    if result.drop > max_drop:
        warnings.append(
            f"On the {result.eval_examples:,} rows that took no part in the choice, the chosen model loses "
            f"{result.drop:.2f} ± {result.drop_error:.2f} points, and {max_drop:g} is allowed. "
            f"On the {result.choice_examples:,} that chose it, it lost {result.chosen.drop:.2f}. Lower "
            "--max-drop for a safer choice, or give more rows that the model was never trained on."
        )
    elif result.eval_examples * max_drop < 100 or result.drop + result.drop_error > 2 * max_drop:
        warnings.append(
            f"{result.eval_examples:,} rows are too few to be sure of so small a drop. Give more with --eval."
        )
    if result.speedup < 1:
        warnings.append("On this machine, no export was faster than the source in PyTorch.")
    return warnings


def card(result: OptimizeResult) -> str:
    story = (
        f"{result.chosen.name}, as ONNX. On the machine that chose it, it is {result.speedup:.1f} times as "
        f"fast on one example. It is {result.times_smaller:.1f} times smaller, and is scored here on "
        f"{result.eval_examples:,} rows that took no part in the choice."
    )
    rows = (
        [
            one.name,
            f"{one.score:.4f}",
            f"{one.milliseconds:.2f}",
            f"{one.bytes / 1e6:.1f}",
            "yes" if one.passed else "no",
        ]
        for one in (result.source, *result.candidates)
    )
    header = ["model", f"{result.metric} on {result.choice_examples:,} other rows", "ms", "MB", "passes"]
    tried = [
        "",
        "## What was tried",
        *table(header, rows),
        "",
        f"![Score against time and size]({PLOT_FILE})",
    ]
    return derived_card(result, story, {"source": result.source_metrics, "chosen": result.metrics}, *tried)


def plot(result: OptimizeResult, max_drop: float, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5), dpi=120, layout="constrained")
    by_time, by_size = figure.subplots(1, 2, sharey=True)
    floor = 100 * result.source.score - max_drop
    for axes, title in ((by_time, "milliseconds for one example"), (by_size, "megabytes")):
        for number, one in enumerate((result.source, *result.candidates)):
            place = one.milliseconds if axes is by_time else one.bytes / 1e6
            axes.plot(place, 100 * one.score, linestyle="", color=f"C{number}", **_look(one, result))
        axes.axhline(floor, color="grey", linestyle="--", linewidth=1, label="the least score allowed")
        axes.set_xlabel(title)
        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
        axes.margins(y=0.15)
        axes.grid(alpha=0.25)
    by_time.set_ylabel(f"{result.metric} (%), on the {result.choice_examples:,} rows that chose")
    figure.suptitle(f"{result.speedup:.1f}× as fast, and {result.times_smaller:.1f}× smaller")
    figure.legend(*by_time.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(file)


def _look(candidate: Candidate, result: OptimizeResult) -> dict[str, Any]:
    if candidate == result.chosen:
        return {"marker": "*", "markersize": 16, "label": f"{candidate.name} (chosen)"}
    marker = "s" if candidate == result.source else "o" if candidate.passed else "X"
    return {
        "marker": marker,
        "markersize": 8,
        "label": candidate.name + ("" if candidate.passed else " (fails)"),
    }
