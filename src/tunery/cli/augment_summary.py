"""The result of `data augment`, for people."""

from tunery.cli import terminal
from tunery.specs.augmenting import AugmentResult
from tunery.specs.errors import count

_MOST_CLASSES = 12


def show_augmented(result: AugmentResult) -> None:
    console = terminal.console()
    console.print(f"Read {count(result.examples, 'example')} for {result.task} ({result.format}).")
    console.print(f"Transforms: {', '.join(result.transforms)}.")
    if result.labels:
        rarest_first = sorted(result.labels_before, key=result.labels_before.__getitem__)
        table = terminal.table("class", "before", "after")
        for name in rarest_first[:_MOST_CLASSES]:
            before, after = result.labels_before[name], result.labels.get(name, 0)
            table.add_row(terminal.visible(name), f"{before:,}", f"{after:,}")
        if len(rarest_first) > _MOST_CLASSES:
            table.add_row(f"and {len(rarest_first) - _MOST_CLASSES:,} more")
        console.print(table)
    copies = f"{result.copies:,} {'copy' if result.copies == 1 else 'copies'}"
    console.print(
        f"Wrote {count(result.originals, 'original')} and {copies} to {terminal.visible(result.out)}.",
        style="bold",
    )
    if result.dropped:
        console.print(f"Another {result.dropped:,} could not be made to differ from the other rows.")
