"""`tunery worker …`: what a server has a cluster's pods run. Internal."""

from pathlib import Path
from typing import Annotated

import typer

from tunery.cli.options import command_group

app = command_group("Internal: what the pods of a cluster run.")

Server = Annotated[str, typer.Option(metavar="URL")]
TokenFile = Annotated[Path, typer.Option(metavar="FILE")]
