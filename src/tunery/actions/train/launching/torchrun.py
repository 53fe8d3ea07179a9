"""torchrun, in a process that ends with the one that started it."""

import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from tunery.actions.train.launching.handover import FOLDER_VARIABLE
from tunery.backends import processes
from tunery.presets import machine
from tunery.specs.train import TrainSpec
from tunery.storage.confinement import is_confined

_LOG_FILE, _LONGEST_COMPLAINT = "torchrun.log", 500
_GLOO_ASIDES = re.compile(r"\[\S+\.(cc|h):\d+\] |\. This is typically caused by .*")


def start(spec: TrainSpec, folder: Path) -> "subprocess.Popen[bytes]":
    options = spec.parallel
    is_one_machine = bool(re.match(r"localhost|127\.|\[::1\]", options.rendezvous or "localhost"))
    sharing_the_cores = spec.train.processes * (options.nodes if is_one_machine else 1)
    flags = {"nproc-per-node": spec.train.processes, "nnodes": options.nodes, "log-dir": folder / "logs"}
    variables = {
        FOLDER_VARIABLE: str(folder),
        **machine.thread_limits(_cores(spec) // sharing_the_cores),
        "PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path if path),
        "PYTHONSAFEPATH": "1",
    }
    if options.rendezvous:
        flags |= {"rdzv-backend": "static", "rdzv-endpoint": options.rendezvous, "node-rank": options.node}
        flags["rdzv-conf"] = f"timeout={options.timeout}"
    else:
        # One machine's processes meet in a private file, and open no port to the network.
        (meeting := folder / "rendezvous").unlink(missing_ok=True)
        flags |= {"rdzv-backend": "c10d", "rdzv-endpoint": meeting, "rdzv-conf": "store_type=file"}
        flags["local-addr"] = "127.0.0.1"
        variables["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    if is_one_machine:
        variables |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _loopback())
    words = [f"--{name}={value}" for name, value in flags.items()]
    with (folder / _LOG_FILE).open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", __name__, *words, "-m", f"{__package__}.rank"],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the supervisor, which lets the step be saved.
        )


def what_happened(folder: Path, complaint: str | None) -> tuple[str, str]:
    """And what to do if it goes on. `complaint` is that of a process that could not reach the others."""
    log = _log(folder)
    if os.environ.get("TUNERY_DEBUG"):
        print(log, file=sys.stderr)
    if killed := re.search(r"failed \(exitcode: -(\d+)\) local_rank: (\d+)", log):
        return (
            f"A training process died (number {killed[2]} on this machine, by signal {killed[1]})",
            "If memory ran out, raise parallel.shards or lower train.processes.",
        )
    cause = _GLOO_ASIDES.sub("", " ".join((complaint or "").split()))
    words = f" ({cause[:_LONGEST_COMPLAINT]})" if cause else ""
    return f"A training process died or could not be reached{words}", "TUNERY_DEBUG=1 shows their own output."


def why_none_started(spec: TrainSpec, folder: Path) -> str:
    options, log = spec.parallel, _log(folder)
    if "EADDRINUSE" in log or "address already in use" in log.lower():
        return f"The port of {options.rendezvous} is in use. Choose another for parallel.rendezvous."
    if options.rendezvous and re.search(r"timed out|timeout", log, re.IGNORECASE):
        advice = (
            "Ask the operator whether the cluster lets a job's pods reach each other."
            if is_confined()
            else "Run the same command on each, with its own parallel.node. See that none has refused it, "
            "and that all can reach node 0."
        )
        return (
            f"The {options.nodes} nodes did not all meet at {options.rendezvous} within {options.timeout} s. "
            + advice
        )
    return f"torchrun could not start: {(log.strip().splitlines() or ['it was killed'])[-1]}"


def _log(folder: Path) -> str:
    return (folder / _LOG_FILE).read_text(errors="replace")


def _cores(spec: TrainSpec) -> int:
    return min(machine.usable_threads(), spec.hardware.cores or 1 << 30)


def _loopback() -> str:
    return next((name for _, name in socket.if_nameindex() if re.fullmatch(r"lo\d*", name)), "lo")


def _end_with_the_supervisor() -> None:
    while os.read(0, 1):
        pass
    processes.kill_descendants(psutil.Process())
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_supervisor, daemon=True).start()
    from torch.distributed import run

    run.main(sys.argv[1:])
    os._exit(0)  # Quicker than unloading torch.
