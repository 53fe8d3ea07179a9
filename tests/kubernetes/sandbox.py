"""Runs a container's command as Kubernetes would: as process 1, with its user, mounts and read-only root."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.services import ROOT

BWRAP = ROOT / "bubblewrap/bin/bwrap"
BUSYBOX = ROOT / "busybox/bin/busybox"
_CHECKOUT = Path(__file__).parents[2]
_SYSTEM = (
    "/usr",
    "/bin",
    "/lib",
    "/lib64",
    "/sys",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/ssl",
)


@dataclass(frozen=True)
class Image:
    """Folders of this machine stand in for one."""

    path: list
    folders: list = field(default_factory=list)
    variables: dict = field(default_factory=dict)
    is_bare: bool = False
    """It has none of this machine's programs or libraries."""


TUNERY = Image(
    [Path(sys.executable).parent, BUSYBOX.parent],
    [sys.prefix, BUSYBOX.parent, _CHECKOUT / "src", _CHECKOUT / "tests/base_install"],
    {"PYTHONPATH": str(_CHECKOUT / "tests/base_install")},
)


def expanded(text, variables):
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text
    )


def start(root, image, pod, container, command, variables, mounts, output):
    """`mounts` has a folder or a file of this machine for each path, and whether it is read-only."""
    security = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    words = [BWRAP, "--unshare-user", "--unshare-pid", "--unshare-uts", "--unshare-ipc", "--as-pid-1"]
    words += ["--uid", security.get("runAsUser", 1_000_680_000), "--gid", security.get("runAsGroup", 0)]
    words += ["--die-with-parent", "--hostname", pod["spec"].get("hostname", pod["metadata"]["name"])]
    is_read_only_root = security.get("readOnlyRootFilesystem", False)
    words += ["--bind", root, "/"] if is_read_only_root else ["--tmpfs", "/tmp"]
    words += ["--proc", "/proc", "--dev", "/dev"]
    for folder in () if image.is_bare else (*_SYSTEM, sys.base_prefix):
        words += ["--ro-bind-try", folder, folder]
    for path, (source, is_read_only) in sorted(mounts.items()):
        words += ["--ro-bind" if is_read_only else "--bind", source, path]
    for folder in image.folders:
        words += ["--bind", folder, folder]  # Python would otherwise compile its modules at every start.
    words += ["--remount-ro", "/"] * is_read_only_root
    words += ["--chdir", container.get("workingDir", "/"), "--", *command]
    path = os.pathsep.join(map(str, [*image.path, "/usr/bin", "/bin"]))
    return subprocess.Popen(
        list(map(str, words)),
        env={"PATH": path, **image.variables, **variables},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,  # A worker kills its own process group.
    )
