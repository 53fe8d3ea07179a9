"""Runs a command in its image, with Podman or Docker. Only for the user's own workflows."""

import csv
import io
import json
import os
import re
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tunery.backends.sandboxes import machine, running
from tunery.backends.sandboxes.interface import Command, Mount, Running
from tunery.backends.sandboxes.orders import Orders
from tunery.specs.errors import InputError, TuneryError

ENGINES = ("podman", "docker")
_PROBE_SECONDS = 5
_INITS = ("/usr/libexec/podman/catatonit", "/usr/lib/podman/catatonit")
_ENGINES_VARIABLES = re.compile(r"PATH|HOME|(LD|DYLD|XDG|DOCKER|CONTAINERS?|PODMAN)_.*")


@dataclass
class Container:
    program: str
    is_podman: bool
    is_rootless: bool
    note: str | None = None

    def start(self, command: Command) -> Running:
        running.check(command)
        if command.enclosure:
            raise TuneryError("A container engine cannot enclose a tenant's command.")
        if not re.fullmatch(r"\w[\w.:/@+-]*", command.image):
            raise InputError(f"{command.image!r} is not the name of an image.")
        name = f"tunery-{re.sub(r'[^A-Za-z0-9]+', '-', command.name)[:40]}-{secrets.token_hex(4)}"
        writable = [mount for mount in command.mounts if not mount.is_read_only]
        variable_options, passed_on = _variables(command)
        # As root, who alone can write to the user's folders, whatever user the image names.
        run = [self.program, "run", "--rm", "--user=0:0", "--security-opt=label=disable"]
        words = [*run, f"--name={name}", "--network=host", *self._options(command), *variable_options]
        words += [*map(_mount_option, command.mounts), f"--entrypoint={self._entrypoint(command.words[0])}"]
        image = self._full_name(command.image)
        owner = "0:0" if self.is_rootless else f"{os.geteuid()}:{os.getegid()}"
        handed = [Mount(mount.source, f"/tunery/{number}") for number, mount in enumerate(writable)]
        hand_back = [
            *run,
            "--network=none",
            "--pull=never",
            *map(_mount_option, handed),
            "--entrypoint=chown",
        ]
        orders = Orders(
            "container",
            [*words, image, *command.words[1:]],
            dict(os.environ) | passed_on,
            str(command.folder.resolve()),
            writable=[str(mount.source.resolve()) for mount in writable],
            mount_points=_mount_points(command),
            engine_calls={
                "terminate": [self.program, "kill", "--signal=TERM", name],
                "remove": [self.program, "rm", "--force", "--volumes", *["--time=0"] * self.is_podman, name],
                "hand_back": [*hand_back, image, "-hR", owner, *(mount.target for mount in handed)],
            },
        )
        return running.KeptCommand(orders)

    def _options(self, command: Command) -> list[str]:
        options = ["--shm-size=8g"]  # A data loader soon fills the usual 64 MB.
        # A first process ignores SIGTERM unless it has a handler. Podman's init is a package of its own.
        if not self.is_podman or shutil.which("catatonit") or any(map(os.path.exists, _INITS)):
            options.append("--init")
        if self.is_podman:
            return options + [f"--device=nvidia.com/gpu={gpu}" for gpu in command.gpus]
        return options + [f'--gpus="device={",".join(command.gpus)}"'] * bool(command.gpus)

    def _full_name(self, image: str) -> str:
        """Podman does not take a name with no registry for Docker Hub's, as Kubernetes and Docker do."""
        if not self.is_podman or re.match(r"(localhost|[^/]*[.:][^/]*)/", image):
            return image
        is_here = not subprocess.call([self.program, "image", "exists", image], stderr=subprocess.DEVNULL)
        return image if is_here else f"docker.io/{image}"

    def _entrypoint(self, program: str) -> str:
        return json.dumps([program]) if self.is_podman else program


def probe(engine: str) -> Container:
    """Raises TuneryError with the reason if the engine does not answer."""
    if not (program := shutil.which(engine)):
        raise TuneryError(f"{engine} is not installed")
    try:
        words = [program, "info", "--format", "{{json .}}"]
        answer = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PROBE_SECONDS,
            check=False,
        )
        facts = json.loads(answer.stdout) if answer.stdout.startswith("{") else {}
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise TuneryError(f"{engine} does not answer") from None
    # `docker` may be Podman under that name, and Docker's client exits with 0 when it has no engine.
    if not answer.returncode and "host" in facts:
        return Container(program, True, bool(facts["host"].get("security", {}).get("rootless")))
    if not answer.returncode and facts.get("ServerVersion"):
        return Container(program, False, "name=rootless" in (facts.get("SecurityOptions") or ()))
    said = (facts.get("ServerErrors") or answer.stderr.strip().splitlines() or ["it has no engine"])[-1]
    raise TuneryError(f"{engine} does not work ({said[:200]})")


def _variables(command: Command) -> tuple[list[str], dict[str, str]]:
    """The options, and what the engine must find in its own environment: all that a file cannot hold."""
    lines, passed_on = [], {}
    for name, value in (
        {"PYTHONUNBUFFERED": "1"} | machine.proxy_variables() | dict(command.variables)
    ).items():
        if not re.fullmatch(r"[^\s#*][^\s*]*", name):
            raise InputError(f"{name!r} cannot be the name of a variable in a container.")
        if not {"\n", "\r"} & set(value) and len(value.encode()) < 60_000:
            lines.append(f"{name}={value}\n")
        elif _ENGINES_VARIABLES.fullmatch(name):
            raise InputError(f"In a container, {name} must be one line.")
        else:
            passed_on[name] = value
    file = command.folder.resolve() / "variables"
    file.touch(mode=0o600)
    file.write_text("".join(lines), encoding="utf-8")
    return [f"--env-file={file}", *(f"--env={name}" for name in passed_on)], passed_on


def _mount_option(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source.resolve()}", f"target={mount.target}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields + ["readonly"] * mount.is_read_only)
    return f"--mount={line.getvalue()}"


def _mount_points(command: Command) -> list[str]:
    """Makes those below another mount. The engine cannot in a read-only one, and would leave them behind."""
    made = []
    mounts = {Path(mount.target): mount for mount in command.mounts}
    for target, mount in sorted(mounts.items()):
        if above := next((parent for parent in target.parents if parent in mounts), None):
            place, parts = mounts[above].source.resolve(), target.relative_to(above).parts
            for depth, part in enumerate(parts, 1):
                if (place := place / part).is_symlink():
                    raise InputError(f"Nothing can be put at {target}, since {part} is a link.")
                if not place.exists():
                    place.mkdir() if depth < len(parts) or mount.source.is_dir() else place.touch()
                    made.append(str(place))
    return made
