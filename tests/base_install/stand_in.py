"""A process that has a twin do its work, forked from one that has loaded torch. See tests/warm_start.py."""

import marshal
import os
import signal
import socket
import sys
import zlib


def address_in(folder):
    """A twin cannot take on these traits, so a process that differs in one finds no socket."""
    variables = [
        (name, value)
        for name, value in sorted(os.environ.items())
        if name.startswith(("OMP_", "MKL_", "PYTHONHASHSEED", "PYTHONWARNINGS", "PYTHONPROFILE"))
    ]
    paths = {os.path.abspath(path) for path in sys.path}  # noqa: PTH100 - pathlib would double the start's time
    # A rank is given its supervisor's path, which begins with the checkout or with pytest's own folder.
    paths = sorted(paths - {__file__.rsplit("/", 3)[0], f"{sys.prefix}/bin"})
    traits = sys.executable, paths, sys.getfilesystemencoding(), variables
    return f"{folder}/{zlib.crc32(repr(traits).encode()):x}"


def hand_over(module):
    """Returns only if the process has to start cold."""
    folder = next((path for path in sys.path if "tunery-warm-" in path), None)
    if folder is None:
        return
    with socket.socket(socket.AF_UNIX) as link:
        if link.connect_ex(address_in(folder)) == 0:
            _exit_with(_run_twin(link, module))


def _run_twin(link, module):
    import resource

    lifeline, _held_until_death = os.pipe()
    socket.send_fds(link, [b"."], [0, 1, 2, os.open(".", os.O_RDONLY), lifeline])
    limits = {vars(resource)[name] for name in vars(resource) if name.startswith("RLIMIT_")}
    streams = sys.stdin, sys.stdout, sys.stderr
    request = {
        "module": module,
        "argv": sys.argv,
        "orig_argv": sys.orig_argv,
        "path": sys.path if sys.flags.safe_path else [os.getcwd(), *sys.path],  # noqa: PTH109
        "variables": dict(os.environ),
        "streams": [(one.encoding, one.errors, one.write_through) for one in streams],
        "limits": {limit: resource.getrlimit(limit) for limit in limits},
        "umask": os.umask(0),
        "cores": os.sched_getaffinity(0),
    }
    link.sendall(marshal.dumps(request))
    with link.makefile("rb") as replies:
        twin = int(replies.readline())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda number, _: _pass_on(twin, number))
        link.sendall(b".")
        return int(replies.readline())


def _pass_on(twin, number):
    try:  # noqa: SIM105
        os.kill(twin, number)
    except ProcessLookupError:
        pass


def _exit_with(status):
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
