"""Runs a command in namespaces of its own, on this machine's programs."""

import os
import re
import shutil
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tunery.backends.sandboxes import machine, running, trees
from tunery.backends.sandboxes.interface import Command, Enclosure, Running
from tunery.backends.sandboxes.orders import STAGE, Confinement, Orders
from tunery.backends.sandboxes.view import Bind, View
from tunery.specs.errors import TuneryError

# Not 0, or tar and cp would try to give files to users that the namespace does not have.
_USER = 1000
_HOME, _PYTHON = "/root", "/.tunery/python"
_FIRST_SPARE_ID, _SPARE_IDS, _NOBODY = 0x70000000, 1 << 24, 65534
_PROCESSOR_FACTS = ("/sys/devices/system/cpu", "/sys/devices/system/node")


class Bubblewrap:
    note: str | None = (
        "The image is not used: tasks run in bubblewrap, with this machine's programs and tunery's Python."
    )

    def __init__(self, *, only_enclosed: bool = False) -> None:
        self._only_enclosed = only_enclosed

    def start(self, command: Command) -> Running:
        running.check(command)
        if self._only_enclosed and not command.enclosure:
            raise TuneryError("A tenant's command must have an enclosure.")
        if not (program := shutil.which("bwrap")):
            raise TuneryError("bubblewrap is not installed: there is no bwrap on PATH.")
        enclosure, folder = command.enclosure, command.folder.resolve()
        hostname = re.sub(r"[^a-z0-9]+", "-", command.name.lower())[:63].strip("-") or "task"
        view = View(folder, enclosure.hidden if enclosure else ())
        try:
            _furnish(view.root, hostname, is_enclosed=bool(enclosure))
            for bind in _binds(command):
                view.add(bind)
        except (OSError, TuneryError) as error:
            trees.remove_mount_points(list(map(str, view.mount_points)))
            if isinstance(error, OSError):
                raise TuneryError(f"The files of {command.name} could not be laid out: {error}.") from error
            raise
        user = _id_for(enclosure) if enclosure and os.geteuid() == 0 else None
        variables = machine.variables(_HOME, _PYTHON) | {
            "USER": "task",
            "LOGNAME": "task",
            "HOSTNAME": hostname,
        }
        variables |= {} if enclosure else machine.network_variables()
        devices, are_exact = machine.gpu_devices(command.gpus) if command.gpus else ([], True)
        variables |= {} if are_exact else {"CUDA_VISIBLE_DEVICES": ",".join(command.gpus)}
        options, staged = _mount_options(command, view, devices, is_staged=user is not None)
        options += [
            "--unshare-user",
            "--unshare-pid",
            "--unshare-ipc",
            "--unshare-uts",
            "--unshare-cgroup-try",
        ]
        options += ["--uid", str(_USER), "--gid", str(_USER), "--cap-drop", "ALL", "--new-session"]
        options += ["--hostname", hostname, "--chdir", "/", *(["--disable-userns"] if enclosure else [])]
        # Bubblewrap's own status for a missing program is 1. env takes a word with = for a variable.
        starter = ["/bin/sh", "-c", 'exec "$@"', "sh"] if "=" in command.words[0] else ["/usr/bin/env", "--"]
        orders = Orders(
            "bubblewrap",
            [str(Path(program).absolute()), *starter, *command.words],
            variables | dict(command.variables),
            str(folder),
            writable=[
                str(folder),
                *(str(one.source.resolve()) for one in command.mounts if not one.is_read_only),
            ],
            readable=[str(one.source.resolve()) for one in command.mounts if one.is_read_only],
            mount_points=list(map(str, view.mount_points)),
            options=options,
            limits=running.limits_of(command),
            confinement=Confinement(str(enclosure.network.resolve()), user, staged) if enclosure else None,
        )
        return running.KeptCommand(orders, enclosure.guard if enclosure else None)


def _furnish(root: Path, hostname: str, *, is_enclosed: bool) -> None:
    for name in ("etc", "tmp", "var/tmp", "run", "home", "mnt", "opt", _HOME[1:]):
        (root / name).mkdir(parents=True)
    for path in map(Path, machine.PROGRAMS):
        if path.is_symlink():
            (root / path.name).symlink_to(path.readlink())
    machine.make_python(root / _PYTHON[1:])
    shown = [*map(Path, machine.PROGRAMS), *machine.python_folders()]
    for link in machine.python_links():
        if not any(link.is_relative_to(folder) for folder in shown):
            (place := root / link.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(link.resolve())
    hosts = f"127.0.0.1 localhost {hostname}\n::1 localhost\n"
    if not is_enclosed:
        with suppress(OSError, ValueError):
            hosts += Path("/etc/hosts").read_text()
    for name, text in {
        "passwd": f"root:x:0:0::{_HOME}:/bin/sh\ntask:x:{_USER}:{_USER}::{_HOME}:/bin/sh\n",
        "group": f"root:x:0:\ntask:x:{_USER}:\n",
        "hosts": hosts,
        "hostname": f"{hostname}\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }.items():
        (root / "etc" / name).write_text(text)


def _binds(command: Command) -> list[Bind]:
    paths = [path for path in map(Path, machine.PROGRAMS) if not path.is_symlink()]
    paths += [*map(Path, machine.SETTINGS), *machine.python_folders()]
    if not command.enclosure:
        paths += map(Path, machine.NETWORK_SETTINGS)
        paths += [Path(os.environ.get(name, "")) for name in machine.CERTIFICATE_VARIABLES]
    binds = [
        Bind(path.resolve(), PurePosixPath(os.path.normpath(path)), True, "machine")
        for path in paths
        if path.is_absolute() and os.access(path, os.R_OK)
    ]
    binds += [
        Bind(
            mount.source.resolve(), PurePosixPath("/", mount.target.lstrip("/")), mount.is_read_only, "caller"
        )
        for mount in command.mounts
    ]
    return sorted(binds, key=lambda bind: len(bind.target.parts))


def _mount_options(
    command: Command, view: View, devices: list[Path], *, is_staged: bool
) -> tuple[list[str], list[str]]:
    """Also gives the sources, in the order in which they are to be staged."""
    mounts = [("--ro-bind" if one.is_read_only else "--bind", one.source, one.target) for one in view.binds]
    facts = _PROCESSOR_FACTS if command.enclosure and not command.gpus else ("/sys",)
    mounts += [("--ro-bind", Path(path), PurePosixPath(path)) for path in facts if Path(path).exists()]
    options = []
    for number, (kind, source, target) in enumerate(mounts):
        options += [kind, f"{STAGE}/{number}" if is_staged else str(source), str(target)]
    options += ["--proc", "/proc", "--dev", "/dev"]
    for device in devices:
        options += ["--dev-bind", str(device), str(device)]
    if command.enclosure:  # With room for the watcher to see it pass the limit
        options += ["--size", str(command.enclosure.memory_bytes + (1 << 20))]
    options += ["--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
    return options, [str(source) for _, source, _ in mounts] if is_staged else []


def _id_for(enclosure: Enclosure) -> int:
    """One that no account has, and the same for a whole group, which may share a folder."""
    wanted = _FIRST_SPARE_ID + zlib.crc32(bytes(enclosure.network.resolve())) % _SPARE_IDS
    ranges = [list(map(int, line.split())) for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return wanted if any(first <= wanted < first + size for first, _, size in ranges) else _NOBODY
