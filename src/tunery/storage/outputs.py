"""Checks on where an action is to write, made before its work."""

import os
from pathlib import Path

from tunery.specs.errors import InputError, some
from tunery.storage.model_files import (
    NOTICES,
    PICKLED_WEIGHTS,
    SAFE_WEIGHTS,
    SETTINGS,
    VOCABULARIES,
    matching,
)


def require_new_file(out: Path, source: object, overwrite: bool) -> None:
    if os.path.exists(out):  # noqa: PTH110 - Path.exists raises on a name that is too long
        if not out.is_file():
            raise InputError(f"{out} is not a file. Name one, such as {out / 'result.jsonl'}.")
        if _is_same(out, source):
            raise InputError(f"{out} is the input. Choose another --out.")
        if not overwrite:
            raise InputError(f"{out} exists. Choose another --out, or add --overwrite to replace it.")
    require_writable(out)


def require_writable(out: Path) -> None:
    nearest = next(folder for folder in out.absolute().parents if os.path.exists(folder))  # noqa: PTH110
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"Cannot write {out}, because {nearest} is no writable folder. Choose another --out."
        )
    if max(len(part.encode(errors="replace")) for part in out.absolute().parts) > 240:
        raise InputError(
            f"Cannot write {str(out)[:100]}…, because the name is too long. Choose another --out."
        )


def _is_same(out: Path, source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = os.path.expanduser(source)  # noqa: PTH111
    return os.path.exists(path) and out.samefile(path)  # noqa: PTH110


def require_new_model_folder(out: Path, overwrite: bool) -> None:
    """The folder will be replaced whole, so even --overwrite takes only one with just a model in it."""
    require_writable(out)
    if out.name in ("", "..") or (out.exists() and not out.is_dir()):
        raise InputError(f"Cannot make the folder {out}. Choose another --out.")
    names = [file.name for file in out.iterdir()] if out.exists() else []
    weights = matching(names, *SAFE_WEIGHTS, *PICKLED_WEIGHTS)
    others = (
        set(names) - {*weights, *matching(names, *SETTINGS, *VOCABULARIES, *NOTICES)} if weights else names
    )
    if others:
        raise InputError(f"{out} holds more than a model ({some(sorted(others), 3)}). Choose another --out.")
    if names and not overwrite:
        raise InputError(f"{out} holds a model. Choose another --out, or add --overwrite to replace it.")
