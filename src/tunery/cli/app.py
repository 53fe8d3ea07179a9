"""The `tunery` command."""

import io
import json
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from tunery import _api
from tunery.cli import summaries, terminal
from tunery.cli.progress import ProgressView
from tunery.cli.spec_text import explained_yaml
from tunery.specs import parsing
from tunery.specs.errors import InputError, TuneryError
from tunery.specs.registry import ACTIONS, TASKS
from tunery.storage.spec_files import parse_assignment, read_spec_file

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

_MODEL_HELP = "A folder, a name on the hub, or a preset."
Model = Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)]
Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A file of examples: CSV, TSV, JSON, JSONL or CoNLL.")
]
Task = Annotated[str | None, typer.Option(help=f"One of {', '.join(TASKS)}. Usually recognised.")]
SpecFile = Annotated[Path | None, typer.Option("--spec", metavar="FILE", help="Settings, in JSON or YAML.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting; can be repeated. See `tunery spec`."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tunery {version('tunery')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fine-tune, measure and run a model from a file of examples."""


@app.command()
def train(
    data: Data,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the model.")],
    model: Annotated[
        str | None, typer.Option(help=f"{_MODEL_HELP} By default one that suits the task.")
    ] = None,
    eval_data: Annotated[
        str | None,
        typer.Option("--eval", metavar="DATA", help="Examples to score on. By default some of DATA."),
    ] = None,
    task: Task = None,
    spec: SpecFile = None,
    assignments: Assignments = None,
    resume: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="Go on from this checkpoint, not the latest.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Tune a model on a file of examples. Repeat the command to resume a run."""
    settings = _settings("train", spec, assignments)
    with ProgressView() as view:
        result = _api.train(
            data,
            model,
            out=out,
            eval=eval_data,
            task=task,
            spec=settings,
            callbacks=[view],
            resume=resume,
            overwrite=overwrite,
        )
    if as_json:
        _print_json(result.model_dump())
    else:
        summaries.show_training(result)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    task: Task = None,
    spec: SpecFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled examples."""
    settings = _settings("evaluate", spec, assignments)
    with ProgressView() as view:
        result = _api.evaluate(model, data, task=task, spec=settings, callbacks=[view])
    if as_json:
        _print_json(result.model_dump())
    else:
        summaries.show_evaluation(result)


@app.command()
def predict(
    model: Model,
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help="A file of inputs.")] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="An input, in place of DATA; can be repeated.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(help="The passage that answers the question in --text.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE.jsonl", help="Write the predictions here.")] = None,
    task: Task = None,
    spec: SpecFile = None,
    assignments: Assignments = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Run a model on new inputs. Gives one line of JSON for each, in order."""
    settings = _settings("predict", spec, assignments)
    if context is not None and (not text or data is not None):
        raise InputError("--context goes with a question in --text, and not with a file.")
    questions = None if context is None else [{"question": asked, "context": context} for asked in text or ()]
    with ProgressView() as view:
        result = _api.predict(
            model,
            questions or data,
            text=None if questions else text or None,
            out=out,
            task=task,
            spec=settings,
            callbacks=[view],
            overwrite=overwrite,
        )
    if as_json:
        _print_json(result.model_dump())
    elif out is not None:
        print(f"Wrote {len(result.predictions):,} predictions to {terminal.visible(out)}.")
    else:
        for prediction in result.predictions:
            _print_json(prediction)


@app.command("spec")
def show_spec(
    action: Annotated[str, typer.Argument(metavar="ACTION", help=f"One of {', '.join(ACTIONS)}.")],
    task: Annotated[str | None, typer.Option(help="Show only what applies to this task.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the defaults and the JSON Schema.")] = False,
) -> None:
    """Print an action's settings, to edit and give to --spec."""
    described = _api.spec(action, task=task)
    if as_json:
        _print_json(described)
    else:
        print(explained_yaml(parsing.spec_class(action), described["defaults"]))


def main() -> None:
    """The one place where a failure becomes a message and an exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tunery")
    except SystemExit as leaving:
        if leaving.code == 130:  # Typer's status for Ctrl-C
            _fail("Interrupted.", 1)
        if leaving.code == 2 and "--json" in sys.argv:  # Typer has said what is wrong.
            _print_json({"error": "The command is not valid. See `tunery --help`."})
        raise
    except TuneryError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if os.environ.get("TUNERY_DEBUG"):
            raise
        advice = (
            "" if isinstance(error, OSError) else " This is a fault in tunery; TUNERY_DEBUG=1 shows where."
        )
        _fail(f"{type(error).__name__}: {error}.{advice}", 1)


def _fail(message: str, status: int) -> None:
    terminal.console(stderr=True).print(f"Error: {terminal.visible(message)}", style="red")
    if "--json" in sys.argv:
        _print_json({"error": message})
    sys.exit(status)


def _settings(action: str, file: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    layers = [read_spec_file(file) if file else {}, *map(parse_assignment, assignments or ())]
    kind = parsing.spec_class(action)
    try:
        parsing.build(kind, layers[0])
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return parsing.build(kind, *layers).model_dump(exclude_unset=True)


def _print_json(value: object) -> None:
    # People read a terminal; programs get ASCII, which survives any encoding.
    text = json.dumps(value, ensure_ascii=not sys.stdout.isatty())
    print(terminal.escaped_json(text))
