"""What of this machine a command gets in place of its image: programs, Python, variables and GPUs."""

import os
import re
import site
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
SETTINGS = tuple(
    f"/etc/{name}"
    for name in (
        *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone", "os-release"),
        *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/cert.pem"),
        *("pki/ca-trust/extracted", "ca-certificates", "crypto-policies", "fonts", "terminfo"),
        *("mime.types", "protocols", "services", "OpenCL", "vulkan", "glvnd"),
    )
)
# These may hold the password of a mirror, so they are not for tenants.
NETWORK_SETTINGS = ("/etc/resolv.conf", "/etc/gai.conf", "/etc/pip.conf")
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/cuda/bin"
_TUNERY = Path(__file__).parents[2]
_PACKAGES = f"lib/python{sysconfig.get_python_version()}/site-packages"


def python_folders() -> list[Path]:
    """Both as Python names them, and where they really are."""
    folders = [Path(sys.prefix), Path(sys.base_prefix), _TUNERY]
    if _user_packages():
        folders += [Path(site.getusersitepackages()), Path(site.getuserbase(), "bin")]
    found = {form for folder in folders for form in (folder, folder.resolve())}
    return sorted(folder for folder in found if folder != folder.parent)


def python_links() -> list[Path]:
    """The links on the way from a virtual environment to its interpreter."""
    links = [Path(sys.executable)]
    while links[-1].is_symlink():
        links.append(Path(os.path.normpath(links[-1].parent / links[-1].readlink())))
    return links[1:]


def make_python(folder: Path) -> None:
    """An empty virtual environment that also has tunery's packages, so that pip installs for one task."""
    (scripts := folder / "bin").mkdir(parents=True)
    (folder / _PACKAGES).mkdir(parents=True)
    (folder / "pyvenv.cfg").write_text(f"home = {Path(sys.executable).resolve().parent}\n")
    known = [*site.getsitepackages(), *_user_packages()]
    (folder / _PACKAGES / "tunery.pth").write_text(
        "".join(f"import site; site.addsitedir({path!a})\n" for path in known)
    )
    for version in ("", "3", sysconfig.get_python_version()):
        (scripts / f"python{version}").symlink_to(sys.executable)
        (scripts / f"pip{version}").write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
        (scripts / f"pip{version}").chmod(0o755)


def variables(home: str, python: str, search_path: str = _SYSTEM_PATH) -> dict[str, str]:
    """`python` is where the command finds what `make_python` made."""
    scripts = [f"{python}/bin", str(Path(sys.executable).parent), sysconfig.get_path("scripts")]
    scripts += [f"{site.getuserbase()}/bin"] * bool(_user_packages())
    return {
        "PATH": os.pathsep.join([*dict.fromkeys(scripts), search_path]),
        "HOME": home,
        "LANG": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8",
        "PYTHONUNBUFFERED": "1",
        # For scripts such as torchrun, which name tunery's interpreter.
        "PYTHONPATH": os.pathsep.join([f"{python}/{_PACKAGES}", *_user_packages()]),
    }


def proxy_variables() -> dict[str, str]:
    return _set_here(*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES))


def network_variables() -> dict[str, str]:
    return proxy_variables() | _set_here(*CERTIFICATE_VARIABLES, "PIP_INDEX_URL", "HF_ENDPOINT")


def gpu_devices(gpus: Sequence[str], root: Path = Path("/")) -> tuple[list[Path], bool]:
    """NVIDIA's devices, and whether they are those of `gpus` alone. A GPU is an index or a UUID."""
    devices = sorted([*root.glob("dev/nvidia*"), *root.glob("dev/dxg")])
    cards = [device for device in devices if re.fullmatch(r"nvidia\d+", device.name)]
    known: list[tuple[str, Path]] = []
    for file in sorted(root.glob("proc/driver/nvidia/gpus/*/information")):  # By bus, as nvidia-smi counts.
        with suppress(OSError, KeyError):
            facts = dict(re.findall(r"^(.+?):\s+(\S+)", file.read_text(), re.MULTILINE))
            if (card := root / f"dev/nvidia{facts['Device Minor']}") in cards:
                known.append((facts["GPU UUID"], card))
    named = dict(known) | {str(index): card for index, (_, card) in enumerate(known)}
    if not all(gpu in named for gpu in gpus):
        return devices, False
    return [device for device in devices if device not in cards] + [named[gpu] for gpu in gpus], True


def _user_packages() -> list[str]:
    """Only if tunery was installed there."""
    folder = site.getusersitepackages()
    return [folder] if _TUNERY.is_relative_to(folder) else []


def _set_here(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
