"""The results of `prune`, `export` and `optimize`, for people."""

from pathlib import Path

from tunery.cli import terminal
from tunery.cli.summaries import metrics_table, show_how_to_try
from tunery.specs.errors import count
from tunery.specs.export import REPOSITORIES
from tunery.specs.results import ExportResult, OptimizeResult, PruneResult


def show_pruning(result: PruneResult) -> None:
    console, shapes = terminal.console(), (result.before, result.after)
    table = terminal.table("", "before", "after")
    for name in ("parameters", "layers", "channels", *["heads"] * bool(result.before.heads)):
        table.add_row(name, *(f"{getattr(shape, name):,}" for shape in shapes))
    table.add_row("ms for one example", *(f"{shape.milliseconds:.1f}" for shape in shapes))
    console.print(f"Pruned {terminal.visible(result.spec['model'])}:")
    console.print(table)
    if result.metrics:
        console.print(f"\nScore on {count(result.eval_examples, 'example')} kept out of training:")
        console.print(metrics_table({"before": result.metrics_before, "after": result.metrics}))
    console.print(f"\nThe model is in {terminal.visible(result.model)}. To recover its score:")
    again = terminal.command("tunery", "retrain", result.model, "DATA", "--out", f"{result.model}-retrained")
    console.print(f"  {again}", style="bold")


def show_export(result: ExportResult) -> None:
    console, recipe = terminal.console(), result.trials[-1].recipe
    console.print(
        f"Exported {terminal.visible(result.spec['model'])} as {result.format} in {result.precision}"
        f"{f' ({recipe})' if recipe else ''}: {_megabytes(result.bytes)} MB, "
        f"from {_megabytes(result.source_bytes)}."
    )
    console.print(f"In {result.runtime}, its outputs differ by {result.difference:.2g} of their spread.")
    if result.drop is not None:
        console.print(
            f"\nOn {count(result.examples, 'example')}, it {_loses(result.drop)} of {result.metric}:"
        )
        console.print(metrics_table({"source": result.source_metrics, "export": result.metrics}))
    show_how_to_try(result)
    if result.format in REPOSITORIES:
        console.print(
            f"  {terminal.command('tritonserver', '--model-repository', result.model)}", style="bold"
        )
    elif result.format == "gguf":
        folder = Path(result.model)
        console.print(
            f"  {terminal.command('llama-server', '--model', str(folder / 'model.gguf'))}", style="bold"
        )
        console.print(
            f"  {terminal.command('ollama', 'create', 'NAME', '-f', str(folder / 'Modelfile'))}", style="bold"
        )


def show_optimizing(result: OptimizeResult) -> None:
    console = terminal.console()
    table = terminal.table("", result.metric, "ms", "speed", "MB", "")
    for one in (result.source, *result.candidates):
        table.add_row(
            one.name,
            f"{one.score:.3f}",
            f"{one.milliseconds:.1f}",
            f"{result.source.milliseconds / one.milliseconds:.1f}×",
            _megabytes(one.bytes),
            "chosen" if one == result.chosen else "" if one.passed else "fails",
            style="bold" if one == result.chosen else None,
        )
    console.print(f"Tried on {count(result.choice_examples, 'example')}, and timed one example at a time:")
    console.print(table)
    console.print(
        f"\nThe chosen model is {result.speedup:.1f}× as fast and {result.times_smaller:.1f}× smaller. On "
        f"{count(result.eval_examples, 'other example')}, it {_loses(result.drop)} "
        f"(± {result.drop_error:.2f}):"
    )
    console.print(metrics_table({"source": result.source_metrics, "chosen": result.metrics}))
    console.print(f"\nThe plot is {terminal.visible(str(Path(result.model, result.plot)))}.", end="")
    show_how_to_try(result)


def _loses(drop: float) -> str:
    return f"{'gains' if drop < 0 else 'loses'} {abs(drop):.2f} points"


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.{int(size < 1e7)}f}"
