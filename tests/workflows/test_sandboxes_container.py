"""How a container engine is called. The engine is a script that notes its words."""

import json
import os
from dataclasses import replace

import pytest

from tests.services import eventually
from tests.workflows.sandboxed import IMAGE, OUTPUT, Bench
from tunery.backends.sandboxes import choosing
from tunery.backends.sandboxes.interface import Exit, Mount
from tunery.specs.errors import InputError

DOCKER, PODMAN = {"ServerVersion": "27.0.1"}, {"host": {"security": {"rootless": True}}}
_ENGINE = """#!/bin/sh
PATH=/usr/bin:/bin
printf '%s\\n' "$@" > {folder}/$1.partial; mv {folder}/$1.partial {folder}/$1
case $1 in
info) echo '{facts}';;
image) [ $3 = built-here ];;
run) {run};;
esac
"""


class Engine(Bench):
    def called(self, verb):
        eventually((self.folder / verb).exists, 30)
        return (self.folder / verb).read_text().splitlines()

    @property
    def name(self):
        [name] = [word.removeprefix("--name=") for word in self.called("run") if word.startswith("--name=")]
        return name


@pytest.fixture
def engine(tmp_path, monkeypatch):
    def make(facts, run="true"):
        (program := tmp_path / "docker").write_text(
            _ENGINE.format(folder=tmp_path, facts=json.dumps(facts), run=run)
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        return Engine(choosing.for_a_user(), tmp_path, is_enclosed=False)

    return make


def test_dockers_command_line(engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "the-users")
    docker = engine(DOCKER, 'echo "$DOCKER_HOST,$PEM"; exit 3')
    (data := docker.folder / "a,b").mkdir()
    mounts = Mount(data, "/data", True), docker.file("/data/below/file", "")
    variables = {"DOCKER_HOST": "the-tasks", "PEM": "secret\nkey"}
    command = replace(docker.command(["train", "--fast"], *mounts, variables=variables), gpus=["0", "2"])
    running = docker.sandbox.start(command)
    assert (list(running.lines()), running.wait(30)) == (["the-users,secret", "key"], Exit(3))
    words = docker.called("run")
    assert words[-3:] == ["--entrypoint=train", IMAGE, "--fast"]
    assert {"--rm", "--init", "--network=host", '--gpus="device=0,2"', "--env=PEM"} <= set(words)
    assert f'--mount=type=bind,"source={data}",target=/data,readonly' in words
    assert not [word for word in words if "secret" in word or "the-tasks" in word]
    assert "DOCKER_HOST=the-tasks\n" in (file := command.folder / "variables").read_text()
    assert file.stat().st_mode & 0o777 == 0o600
    assert (docker.sandbox.note, list(data.iterdir())) == (None, [])
    with pytest.raises(InputError, match="not the name of an image"):
        docker.sandbox.start(replace(command, image="--privileged"))
    with pytest.raises(InputError, match="DOCKER_HOST must be one line"):
        docker.start("true", variables={"DOCKER_HOST": "a\nb"})


@pytest.mark.parametrize(
    ("image", "in_full"),
    [("a/b:2.1", "docker.io/a/b:2.1"), ("nvcr.io/a/b", "nvcr.io/a/b"), ("built-here", "built-here")],
)
def test_podman_is_told_the_registry_and_the_gpus(engine, image, in_full):
    podman = engine(PODMAN)
    assert podman.sandbox.start(replace(podman.command(["train"]), image=image, gpus=["1"])).wait(30) == Exit(
        0
    )
    assert podman.called("run")[-1] == in_full
    assert "--device=nvidia.com/gpu=1" in podman.called("run")


def test_a_stopped_container_is_signalled_and_then_removed(engine):
    docker = engine(DOCKER, "exec sleep 60")
    running, _ = docker.start("true")
    name = docker.name
    running.stop(60)
    assert docker.called("kill") == ["kill", "--signal=TERM", name]
    assert not (docker.folder / "rm").exists()
    running.stop(0)
    assert running.wait(30) == Exit(137)
    assert docker.called("rm") == ["rm", "--force", "--volumes", name]


def test_a_container_is_removed_when_its_caller_is_killed(engine):
    docker = engine(DOCKER, "exec sleep 60")
    with docker.from_another_process("true") as caller:
        try:
            name = docker.name
        finally:
            caller.kill()
    assert docker.called("rm")[-1] == name


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_files_of_another_user_are_handed_back(engine, tmp_path):
    (output := tmp_path / "output").mkdir()
    docker = engine(DOCKER, f"touch {output}/a; chown 77 {output}/a")
    docker.says("true", Mount(output, OUTPUT))
    mount = f"--mount=type=bind,source={output},target=/tunery/0"
    assert docker.called("run")[-6:] == [mount, "--entrypoint=chown", IMAGE, "-hR", "0:0", "/tunery/0"]
