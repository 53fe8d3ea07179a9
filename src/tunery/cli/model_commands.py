"""`tunery presets …` and `tunery models …`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tunery import actions
from tunery.cli import terminal
from tunery.cli.options import AsJson, Model, Overwrite, command_group, print_json
from tunery.cli.progress import ProgressView
from tunery.presets.hardware import gigabytes
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.registry import IMAGE_TASKS
from tunery.specs.results import ModelFacts, StoredModel

presets = command_group("Well-known models, and what any model needs.")
models = command_group("Fetch and convert models here, and manage those on a server.")


@presets.command("list")
def list_presets(
    task: Annotated[str | None, typer.Option(help="Only those for this task.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the presets."""
    from tunery.actions.models import describing

    with ProgressView("Looking it up") as view:
        found = describing.list_presets(task, _context(view).warn)
    if as_json:
        print_json({"presets": [facts.model_dump() for facts in found]})
        return
    table = terminal.table("preset", "weights", "download", "LoRA", "full")
    for name in ("licence", "notes"):
        table.add_column(name)
    for facts in found:
        memory = [
            gigabytes(size) if (size := facts.tuning_memory_bytes.get(way)) else ""
            for way in ("lora", "full")
        ]
        notes = {"chat": "chat" in facts.tasks, "multilingual": facts.multilingual, "gated": facts.gated}
        notes["images"] = not set(facts.tasks).isdisjoint(IMAGE_TASKS)
        noted = ", ".join(note for note, holds in notes.items() if holds)
        table.add_row(
            facts.name,
            _weights(facts),
            gigabytes(facts.disk_bytes),
            *memory,
            terminal.visible(facts.licence or ""),
            noted,
        )
    console = terminal.console()
    console.width = max(console.width, 110)
    console.print(table)
    console.print("\nLoRA and full are the GPU memory that tuning needs. For more: tunery presets show NAME")


@presets.command()
def show(model: Model, as_json: AsJson = False) -> None:
    """Show what a preset, or any other model, is and needs."""
    from tunery.actions.models import describing

    with ProgressView("Looking it up") as view:
        facts = describing.describe(model, _context(view).warn)
    if as_json:
        print_json(facts.model_dump())
    else:
        _show(facts.model_dump() | {"parameters": _weights(facts)}, "", in_bytes=False)


@models.command()
def pull(
    names: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Presets, or names on the hub.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also copy the model here, to take to another machine.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Download models into the cache. After that they work with HF_HUB_OFFLINE=1."""
    from tunery.actions.models import pulling

    if out is not None and len(names) > 1:
        raise InputError("--out takes one model. Pull each into a folder of its own.")
    with ProgressView("Asking the hub") as view:
        stored = [pulling.pull(name, _context(view, out, overwrite)) for name in names]
    if as_json:
        print_json({"models": [one.model_dump() for one in stored]})
    else:
        _show_stored(stored)


@models.command("import")
def import_model(
    source: Annotated[Path, typer.Argument(metavar="PATH", help="A pytorch_model.bin, or its folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the converted model.")],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Convert old pickled weights to safetensors, without running any code in them."""
    from tunery.actions.models import importing

    with ProgressView("Looking at the model") as view:
        stored = importing.import_model(source, _context(view, out, overwrite))
    if as_json:
        print_json(stored.model_dump())
    else:
        _show_stored([stored])


def _context(view: ProgressView, out: Path | None = None, overwrite: bool = False) -> Context:
    actions.quieten_libraries()
    return Context(out, overwrite, [view])


def _weights(facts: ModelFacts) -> str:
    return f"{facts.parameters / 1e9:.1f}B" if facts.parameters >= 1e9 else f"{facts.parameters / 1e6:.3g}M"


def _show(facts: dict[str, Any], indent: str, in_bytes: bool) -> None:
    for name, value in facts.items():
        is_size, label = in_bytes or name.endswith("_bytes"), indent + name.removesuffix("_bytes")
        if isinstance(value, dict) and value:
            print(terminal.visible(f"{label}:"))
            _show(value, indent + "  ", is_size)
        else:
            text = gigabytes(value) if is_size else value if isinstance(value, str) else json.dumps(value)
            print(terminal.visible(f"{label}: {text}"))


def _show_stored(stored: list[StoredModel]) -> None:
    for one in stored:
        name = "The model" if one.model == one.path else one.model
        print(terminal.visible(f"{name} ({gigabytes(one.bytes)}) is in {one.path}"))
