"""Takes the safe files of a model from what a tenant sent, and screens them."""

import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from tunery.control.files.sets import Arrival, no_room
from tunery.data import limits
from tunery.specs.errors import InputError, count, some
from tunery.storage import model_files, screening
from tunery.storage.model_info import read_info
from tunery.storage.remote import MOST_FILES

_LABEL = "The upload"


def accept(
    arrivals: Mapping[str, Arrival], folder: Path, room: int
) -> tuple[dict[str, Arrival], dict[str, object]]:
    """Lays the model out in the new `folder`. Gives its files, and the facts about it."""
    (folder / "base").mkdir(parents=True)
    if len(arrivals) == 1 and (name := next(iter(arrivals))).lower().endswith(".zip"):
        names, kept = _unpack(name, arrivals[name].path, folder, room)
    else:
        names, kept = list(arrivals), {}
        for name, inner in _model_part(names).items():
            kept[inner] = Arrival(arrivals[name].path.rename(folder / inner), arrivals[name].sha256)
    screening.screen_folder(_LABEL, folder)
    try:
        info = read_info(folder)
    except InputError as error:
        raise InputError(str(error).replace(f"{folder}/", "")) from None
    left = sorted(set(names) - _model_part(names).keys())
    return kept, {
        "task": info and info.task,
        "warnings": [f"Left out {count(len(left), 'file')} that a server does not use: {some(left)}."]
        if left
        else [],
    }


def worth_fetching(names: list[str]) -> list[str]:
    return names if len(names) == 1 else list(_model_part(names))


def _model_part(names: list[str]) -> dict[str, str]:
    """The name inside the model of each safe file. These come from a fixed list, so none leads outside."""
    tops = [path.parent for path in map(PurePosixPath, names) if path.name in model_files.CONFIGS]
    top = min(tops, key=lambda folder: len(folder.parts), default=PurePosixPath())
    prefix = f"{top}/" if top.parts else ""
    inner = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
    return {inner[name]: name for name in model_files.safe_part(inner)}


def _unpack(name: str, path: Path, folder: Path, room: int) -> tuple[list[str], dict[str, Arrival]]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
            wanted = _model_part(names)
            # zipfile never gives more bytes than an archive states.
            size = sum(archive.getinfo(one).file_size for one in wanted)
            most = limits.FREE_EXPANSION_BYTES + limits.MAX_EXPANSION * path.stat().st_size
            if len(names) > MOST_FILES or size > most:
                raise InputError(
                    f"{name} has too many files, or unpacks to too much. Upload the model's own files."
                )
            if size > room:
                raise no_room(room)
            for one, inner in wanted.items():
                with archive.open(one) as source, (folder / inner).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError):
        raise InputError(f"{name} is damaged, or has a password. Zip the model's folder again.") from None
    return names, {inner: Arrival.at(folder / inner) for inner in wanted.values()}
