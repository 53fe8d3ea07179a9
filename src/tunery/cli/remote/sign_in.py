"""`tunery login` and `tunery logout`"""

import getpass
import os
import sys
from typing import Annotated

import typer

from tunery.cli.options import AsJson
from tunery.cli.remote.showing import client, show_done, show_one
from tunery.specs.errors import InputError


def login(
    url: Annotated[
        str | None, typer.Argument(metavar="[URL]", help="Without it, say who you are logged in as.")
    ] = None,
    api_key: Annotated[
        str | None,
        typer.Option("--api-key", "--key", help="Or a sign-in token. Unset: asked for, or read from stdin."),
    ] = None,
    org: Annotated[str | None, typer.Option(help="The organisation, for a sign-in token.")] = None,
    as_json: AsJson = False,
) -> None:
    """Remember a server and a key, for --remote and the commands below."""
    from tunery.client import Client
    from tunery.client import login as logins

    if url is None and api_key:
        raise InputError("Name the server too: tunery login URL --api-key KEY.")
    if url is None:
        server = client()
        me = server.me()
    else:
        key = api_key or os.environ.get("TUNERY_API_KEY") or _asked_key()
        found = logins.resolve(url, key, org)
        server = Client(found.url, found.api_key, org=found.org, patience=5)
        me = server.me()
        logins.save(found)
    show_one(me, as_json, f"Logged in to {server.url} as {me.member} ({me.role}) of {me.org}.")


def logout(as_json: AsJson = False) -> None:
    """Forget the key. It stays valid until it is revoked."""
    from tunery.client import login as logins

    if not logins.path().is_file():
        raise InputError("You are not logged in.")
    logins.path().unlink()
    show_done(as_json, "Removed", str(logins.path()))


def _asked_key() -> str:
    if key := (getpass.getpass("API key: ") if sys.stdin.isatty() else sys.stdin.readline()).strip():
        return key
    raise InputError("No key was given. Type it when asked, pipe it in, or use --api-key.")
