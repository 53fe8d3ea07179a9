"""Takes the safe files of a model from what a tenant sent, and screens them."""

import lzma
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunery.data import limits
from tunery.specs.errors import InputError, count, some
from tunery.specs.service.base import MOST_FILES
from tunery.storage import model_files, screening
from tunery.storage.files import is_disk_full
from tunery.storage.model_info import read_info

_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)


def check(paths: Mapping[str, str], target: str, room: int) -> dict[str, Any]:
    """Lays the model out in the new folder `target`. `kept` has the name there of each file that was sent."""
    folder = Path(target)
    (folder / "base").mkdir(parents=True)
    if len(paths) == 1 and (name := next(iter(paths))).lower().endswith(".zip"):
        names = _unpack(name, Path(paths[name]), folder, room)
    else:
        for name, inner in model_files.model_among(names := list(paths)).items():
            Path(paths[name]).rename(folder / inner)
    screening.screen_folder("The upload", folder)
    try:
        info = read_info(folder)
    except InputError as error:
        raise InputError(str(error).replace(f"{folder}/", "")) from None
    kept = model_files.model_among(names)
    left = sorted(name[:100] for name in set(names) - kept.keys())
    unused = f"Left out {count(len(left), 'file')} that a server does not use: {some(left)}."
    return {"kept": kept, "task": info and info.task[:100], "warnings": [unused] if left else []}


def _unpack(name: str, path: Path, folder: Path, room: int) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.filename for member in archive.infolist() if not member.filename.endswith("/")]
            wanted = model_files.model_among(names)
            # zipfile never gives more bytes than an archive states.
            size = sum(archive.getinfo(one).file_size for one in wanted)
            most = min(limits.FREE_EXPANSION_BYTES + limits.MAX_EXPANSION * path.stat().st_size, room)
            if len(names) > MOST_FILES or size > most:
                raise InputError(
                    f"{name} has too many files, or unpacks to too much for its size or the storage quota. "
                    "Upload the model's own files."
                )
            for one, inner in wanted.items():
                with archive.open(one) as source, (folder / inner).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
    except _DAMAGED as error:
        if is_disk_full(error):
            raise
        raise InputError(f"{name} is damaged, or has a password. Zip the model's folder again.") from None
    return names
