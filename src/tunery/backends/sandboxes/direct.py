"""Runs a command as a plain process. Its paths are rewritten, since it can have no view of its own."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tunery.backends.sandboxes import machine, running
from tunery.backends.sandboxes.interface import Command, Running
from tunery.backends.sandboxes.orders import Orders
from tunery.specs.errors import TuneryError

_LARGEST_TEXT_BYTES = 4 << 20


class Direct:
    note: str | None = (
        "The image is not used, and tasks are not isolated: they run as plain processes, with this "
        "machine's programs and files. The paths of their own files are rewritten."
    )

    def start(self, command: Command) -> Running:
        running.check(command)
        folder = command.folder.resolve()
        root = folder / "root"
        try:
            for name in ("root", "tmp"):
                (root / name).mkdir(parents=True)
            machine.make_python(folder / "python")
            rewrite = _lay_out(command, root, folder / "nested")
        except OSError as error:
            raise TuneryError(f"The files of {command.name} could not be laid out: {error}.") from error
        # A file that is given as a program is found by its name.
        search_path = [f"{root}/usr/local/bin", f"{root}/usr/bin", os.environ.get("PATH", os.defpath)]
        variables = machine.variables(
            str(root / "root"), str(folder / "python"), os.pathsep.join(search_path)
        )
        variables |= {"TMPDIR": str(root / "tmp"), "CUDA_VISIBLE_DEVICES": ",".join(command.gpus)}
        variables |= {} if command.enclosure else machine.network_variables()
        orders = Orders(
            "direct",
            list(map(rewrite, command.words)),
            variables | {name: rewrite(value) for name, value in command.variables.items()},
            str(root),
            writable=[
                str(folder),
                *(str(one.source.resolve()) for one in command.mounts if not one.is_read_only),
            ],
            limits=running.limits_of(command),
        )
        return running.KeptCommand(orders)


def _lay_out(command: Command, root: Path, nested: Path) -> Callable[[str], str]:
    """Files lie below `root` as they would below /, so that a script finds its neighbours."""
    mounts = {PurePosixPath("/", mount.target.lstrip("/")): mount for mount in command.mounts}
    places: dict[PurePosixPath, Path] = {}
    for target in mounts:
        is_nested = any(parent in mounts for parent in target.parents)
        places[target] = (nested / str(len(places)) if is_nested else root) / target.relative_to("/")
    meanings = {
        str(parent): root / parent.relative_to("/")
        for target in mounts
        for parent in target.parents
        if not os.path.exists(parent) and not any(above in mounts for above in parent.parents)  # noqa: PTH110
    }
    for target, mount in mounts.items():
        meanings[str(target)] = mount.source.resolve() if mount.source.is_dir() else places[target]
    rewrite = rewriter(meanings)
    for target, mount in mounts.items():
        source, place = mount.source.resolve(), places[target]
        place.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            if not place.exists():
                place.symlink_to(source)
        elif (text := _text_of(source)) and (rewritten := rewrite(text)) != text:
            place.write_bytes(rewritten.encode())
            shutil.copymode(source, place)
        elif mount.is_read_only or not _link(source, place):
            shutil.copy(source, place)
    return rewrite


def rewriter(meanings: Mapping[str, Path]) -> Callable[[str], str]:
    """Replaces each path where it stands whole, or begins a longer one. The longest that fits wins."""
    if not meanings:
        return str
    paths = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
    begins = r"(?:(?<![\w./~})*-])|(?<=:-)|(?<=file://))"
    pattern = re.compile(rf"{begins}(?:{paths})(?![\w+@~-]|\.\w)")
    return lambda text: pattern.sub(lambda found: str(meanings[found[0]]), text)


def _text_of(file: Path) -> str | None:
    if file.stat().st_size <= _LARGEST_TEXT_BYTES and b"\0" not in (content := file.read_bytes()):
        with suppress(UnicodeDecodeError):
            return content.decode()
    return None


def _link(source: Path, place: Path) -> bool:
    with suppress(OSError):
        place.hardlink_to(source)
        return True
    return False
