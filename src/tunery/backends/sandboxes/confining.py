"""Puts a keeper into a group's private network, and readies a tenant's files. Linux only."""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tunery.backends.sandboxes import trees
from tunery.backends.sandboxes.orders import STAGE, Confinement, Orders

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_NOT_PROXIED = "localhost,127.0.0.1,::1"


@contextmanager
def confined(orders: Orders, confinement: Confinement, caller: socket.socket) -> Iterator[None]:
    """Sends the caller the socket on which to serve the proxy, and adds its address to the variables."""
    user = confinement.user
    with ExitStack() as stack:
        _enter_network(Path(confinement.network), stack)
        with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
            socket.send_fds(caller, [b"1"], [listener.fileno()])
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for name, value in (("http_proxy", url), ("https_proxy", url), ("no_proxy", _NOT_PROXIED)):
            orders.variables.setdefault(name, value)
            orders.variables.setdefault(name.upper(), value)
        stack.callback(trees.take_back, orders.writable, user)
        if user is not None:
            stack.callback(trees.take_back, orders.readable, user, only_the_users=True)
            trees.lend(orders.writable, user)
            trees.lend(orders.readable, user, only_the_unreadable=True)
            os.fchown(1, user, user)  # Or it could not open /dev/stdout.
        yield


def hand_over_socket(caller: socket.socket, family: int) -> None:
    """A socket stays in the network that it was made in."""
    try:
        made = socket.socket(family)
    except OSError:
        caller.sendall(b"0")
    else:
        with made:
            socket.send_fds(caller, [b"1"], [made.fileno()])


def _enter_network(folder: Path, stack: ExitStack) -> None:
    """Each keeper in it holds a lock on a file that is named for its process."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(_join(member) for member in folder.glob("*.member")):
            _make_network()
        membership = folder / f"{os.getpid()}.member"
        fcntl.flock(stack.enter_context(membership.open("w")), fcntl.LOCK_EX)


def _join(member: Path) -> bool:
    kinds = {"user": _NEW_USERS, "net": _NEW_NETWORK} if os.geteuid() else {"net": _NEW_NETWORK}
    with ExitStack() as stack:
        spaces = []
        with suppress(FileNotFoundError, PermissionError, ProcessLookupError):
            spaces = [
                stack.enter_context(Path(f"/proc/{member.stem}/ns/{kind}").open("rb")) for kind in kinds
            ]
        # Asked after the opening: only while the lock is held is that id the keeper's.
        if not _is_held(member):
            member.unlink()
            return False
        for space, flag in zip(spaces, kinds.values(), strict=False):
            _call("setns", space.fileno(), flag)
        return bool(spaces)


def _is_held(member: Path) -> bool:
    with member.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _make_network() -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_NETWORK | (_NEW_USERS if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with suppress(OSError):  # It is the new network's own setting, and lets a task listen on port 80.
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")


def become(user: int, sources: list[str]) -> None:
    """For root's child, before it runs bubblewrap: stages the sources, and gives up root for good."""
    _stage(sources)
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)


def _stage(sources: list[str]) -> None:
    _call("unshare", _NEW_MOUNTS)
    _mount("none", "/", None, _RECURSIVE | _PRIVATE)
    handles = [(os.open(source, os.O_PATH), Path(source).is_dir()) for source in sources]
    _mount("tmpfs", STAGE, b"tmpfs", 0)
    for number, (handle, is_folder) in enumerate(handles):
        place = Path(STAGE, str(number))
        place.mkdir() if is_folder else place.touch()
        _mount(f"/proc/self/fd/{handle}", str(place), None, _BIND | _RECURSIVE)
        os.close(handle)


def _mount(source: str, target: str, kind: bytes | None, flags: int) -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")
