"""`tunery credentials …`"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tunery.cli.options import AsJson, command_group
from tunery.cli.remote.showing import Limit, client, show_done, show_many, show_one
from tunery.specs.errors import InputError

app = command_group("The organisation's secrets for buckets, the hub and trackers.")


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    kind: Annotated[str, typer.Option(help="s3, gcs, azure, https, huggingface, wandb or mlflow.")],
    fields: Annotated[
        list[str],
        typer.Option(
            "--set",
            metavar="FIELD=VALUE",
            help="Can be repeated. To keep a secret off the command line, write env:NAME, @FILE, or "
            "- for stdin.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Store a credential, or replace the one of that name.

    The fields of s3 are access_key_id, secret_access_key, region and endpoint; of gcs, service_account_key;
    of azure, account_name and account_key or sas_token; of the others, token, and url for https and mlflow.
    """
    saved = client().credentials.save(name, kind, **dict(map(_field, fields)))
    show_one(saved, as_json, f"Stored {saved.name} ({saved.kind}).")


@app.command("list")
def list_credentials(limit: Limit = 100, as_json: AsJson = False) -> None:
    """List credentials. Their secrets are never shown."""
    show_many(client().credentials.list(), limit, as_json, "name", "kind", "created_at", "settings")


@app.command()
def delete(name: Annotated[str, typer.Argument(metavar="NAME")], as_json: AsJson = False) -> None:
    """Delete a credential."""
    client().credentials.delete(name)
    show_done(as_json, "Deleted", name)


def _field(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals or key in ("name", "kind", "self"):
        raise InputError("--set needs FIELD=VALUE, such as region=eu-west-1.")
    try:
        if value.startswith("env:"):
            value = os.environ[value.removeprefix("env:")]
        elif value.startswith("@"):
            value = Path(value[1:]).expanduser().read_text(encoding="utf-8-sig")
    except (KeyError, OSError, ValueError, RuntimeError):
        raise InputError(
            f"The variable or the file that {key} names cannot be read. Check its name."
        ) from None
    return key, (sys.stdin.read() if value == "-" else value).strip()
