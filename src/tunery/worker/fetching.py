"""Lays a replica's model out in its pod, before the runtime starts. That may be an image without tunery."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path
from typing import NoReturn

from tunery.specs.errors import TuneryError
from tunery.specs.service.attempts import ModelToServe
from tunery.storage.files import write_text
from tunery.storage.model_output import TRITON_CONFIG
from tunery.worker import pod
from tunery.worker.link import Link

_MODEL, _REPOSITORY = Path("model"), Path("repository")


def fetch(url: str, token_file: Path, cache: str, runtime: str, name: str, model: str, port: int) -> None:
    """Into the working folder, which outlasts a restart of this container."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))

    def give_up() -> NoReturn:
        raise TuneryError(f"The replica could not fetch its model from the server at {url}.")

    link = Link(url, pod.read_token(token_file), Path.cwd(), give_up, root="replica")
    found = ModelToServe(**link.call("GET", "", patience=pod.PATIENCE_SECONDS))
    for folder in (_MODEL, _REPOSITORY):
        shutil.rmtree(folder, ignore_errors=True)
    for file in found.files:
        link.download(file, _MODEL / file.path)
    pod.write_presets(Path(os.environ["TUNERY_PRESETS"]), found.presets)
    # A token that came after the pod was planned would put private models into the cache of all.
    if found.cache == cache and (token := found.secrets.get("HF_TOKEN")):
        Path(os.environ["HF_TOKEN_PATH"]).write_text(token)
    if runtime == "triton":
        _as_a_repository(name)
    elif runtime == "vllm":
        write_text(Path("start-vllm"), f"exec {shlex.join(_vllm_command(f'{name}={model}', port))}\n")


def _as_a_repository(name: str) -> None:
    """Under the deployment's name, and as its version 1."""
    config = next(_MODEL.glob(f"*/{TRITON_CONFIG}"))
    (target := _REPOSITORY / name).mkdir(parents=True)
    max(config.parent.glob("[1-9]*/"), key=lambda version: int(version.name)).rename(target / "1")
    (target / TRITON_CONFIG).write_text(re.sub(r"\Aname: .*\n", "", config.read_text()))


def _vllm_command(model: str, port: int) -> list[str]:
    from tunery.serving import vllm
    from tunery.serving.settings import Settings

    rank, leader = int(os.environ.get("NODE_RANK", 0)), os.environ.get("MASTER_ADDR")
    return vllm.command_for(model, Settings(host="0.0.0.0", port=port, node_rank=rank, leader=leader))
