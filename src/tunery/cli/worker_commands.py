"""`tunery worker …`: what a server has a cluster's pods run. Internal."""

from pathlib import Path
from typing import Annotated

import typer

from tunery.cli.options import command_group

app = command_group("Internal: what the pods of a cluster run.")

Server = Annotated[str, typer.Option(metavar="URL")]
TokenFile = Annotated[Path, typer.Option(metavar="FILE")]
Text = Annotated[str, typer.Option()]


@app.command()
def run(
    server: Server,
    token_file: TokenFile,
    plan_for: Annotated[int | None, typer.Option(metavar="BYTES")] = None,
    node: int = 0,
    rendezvous: Annotated[str | None, typer.Option(metavar="HOST:PORT")] = None,
    timeout: int = 600,
) -> None:
    """Run an attempt, or one node of it."""
    from tunery.worker import pod

    pod.run(server, token_file, plan_for, pod.Team(node, rendezvous, timeout) if rendezvous else None)


@app.command()
def fetch(
    server: Server,
    token_file: TokenFile,
    cache: Text,
    runtime: Text,
    name: Text,
    model: Text,
    port: Annotated[int, typer.Option()],
) -> None:
    """Fetch a replica's model."""
    from tunery.worker import fetching

    fetching.fetch(server, token_file, cache, runtime, name, model, port)


@app.command()
def prepare(
    root: Path,
    file: Annotated[list[str] | None, typer.Option()] = None,
    folder: Annotated[list[str] | None, typer.Option()] = None,
) -> None:
    """Lay out what the container of a workflow's command mounts."""
    from tunery.backends.sandboxes import pod

    pod.prepare(root, file or [], folder or [])
