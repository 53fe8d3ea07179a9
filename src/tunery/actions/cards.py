"""The model cards of pruned and exported models, and what all cards share."""

import html
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tunery.specs.errors import count
from tunery.specs.results import Result, TrainResult


def derived_card(result: Result, story: str, scores: Mapping[str, Mapping[str, float]], *more: str) -> str:
    """`story` completes the words "Made with tunery from PARENT:"."""
    parent = Path(result.spec["model"])
    lines = [
        *("---", "tags: [tunery]", "---", f"# A model for {result.task}", ""),
        f"Made with tunery from {as_text(parent.name if parent.is_dir() else str(parent))}: {story} "
        "`tunery.json` has every setting and figure.",
    ]
    if result.metrics:
        rows = ([name, *(f"{one[name]:.4f}" for one in scores.values())] for name in result.metrics)
        lines += ["", "## Scores", *table(["metric", *scores], rows)]
    lines += [*more, "", "## Use", "`tunery predict FOLDER --text ...`"]
    if result.warnings:
        lines += ["", "## Warnings", *(f"- {as_text(warning)}" for warning in result.warnings)]
    return "\n".join(lines) + "\n"


def new_model(result: TrainResult) -> str:
    shape = result.spec["architecture"]
    return (
        f"{shape['family']} model of {result.parameters:,} parameters "
        f"({count(shape['layers'], 'layer')}, {shape['width']} wide, context {shape['context']:,})"
    )


def table(header: list[str], rows: Iterable[list[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]


def as_text(text: str) -> str:
    """A label or a file name stays text, whatever Markdown or HTML it looks like."""
    escaped = re.sub(r"([\\`*\[\]|]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
    return html.escape(escaped, quote=False).encode(errors="replace").decode()
