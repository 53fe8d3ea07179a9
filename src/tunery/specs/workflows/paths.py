"""Where in a task's file system a workflow may put things."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from tunery.specs.service.base import is_plain_path
from tunery.specs.workflows.bounds import Fault, Place
from tunery.specs.workflows.fields import with_stand_ins

OUTPUT_FOLDER, INPUT_FOLDER = "/osmo/data/output", "/osmo/data/input"
_RESERVED = ("proc", "dev", "sys", "osmo")
_DEEPEST = 32


def _absolute(path: str, start: str) -> str:
    if path.startswith("{{output}}"):
        path = OUTPUT_FOLDER + path.removeprefix("{{output}}")
    if not path or path.startswith("~"):
        raise ValueError("it should be a full path, such as /tmp/run.sh or {{output}}/logs")
    if "{{" in with_stand_ins(path):
        raise ValueError("a path may begin with {{output}} and hold {{workflow_id}}, but no other token")
    whole = path if path.startswith("/") else f"{start}/{path}"
    parts = [part for part in whole.split("/") if part not in ("", ".")]
    if parts and (len(parts) > _DEEPEST or not is_plain_path(with_stand_ins("/".join(parts)))):
        raise ValueError(
            "it should be a plain path, with no .. or backslash, and no more than 32 short names"
        )
    path = "/" + "/".join(parts)
    if (not parts or parts[0] in _RESERVED) and not _is_in_output(path):
        raise ValueError(f"/{''.join(parts[:1])} is reserved. Choose a path below /tmp or {{{{output}}}}")
    return path


def _is_in_output(path: str) -> bool:
    return f"{path}/".startswith(f"{OUTPUT_FOLDER}/")


def _file_path(path: str) -> str:
    if (whole := _absolute(path, "")) == OUTPUT_FOLDER or path.endswith("/"):
        raise ValueError("it is a folder. Add the file's name")
    return whole


def _credential_folder(path: str) -> str:
    if _is_in_output(whole := _absolute(path, "")):
        raise ValueError("the secrets would be kept with the task's output. Choose a folder below /tmp")
    return whole


def _checkpoint_folder(path: str) -> str:
    return _absolute(path, OUTPUT_FOLDER)


def _part_of_output(path: str) -> str:
    if not _is_in_output(whole := _absolute(path or ".", OUTPUT_FOLDER)):
        raise ValueError("it should be below {{output}}, and is written from there, such as models/best")
    if "*" in whole:
        raise ValueError("a path has no wildcards. Name the folder, and choose its files with regex")
    part = whole.removeprefix(OUTPUT_FOLDER).lstrip("/")
    return f"./{part}" if part.startswith("~") else part


def _folder_name(name: str) -> str:
    if name and ("/" in name or "{{" in name or not is_plain_path(name)):
        raise ValueError("it should be the plain name of one folder")
    return name


def require_apart(
    files: Mapping[Place, str], credentials: Mapping[Place, str], checkpoints: Mapping[Place, str]
) -> None:
    """Nothing may be at or in a file or a credential's folder, and no checkpoint may upload a credential."""
    mounts: dict[str, Place] = {}
    for place, path in {**files, **credentials}.items():
        if mounts.setdefault(path, place) != place:
            raise Fault(f"the task already has something at {path}. Choose another path", *place)
    for place, path in {**files, **credentials, **checkpoints}.items():
        for folder in _and_above(path):
            if mounts.get(folder, place) != place:
                kind = "file" if mounts[folder] in files else "credential"
                raise Fault(f"it collides with the {kind} at {folder}. Choose another path", *place)
    uploaded = set(checkpoints.values())
    for place, path in credentials.items():
        for folder in uploaded.intersection(_and_above(path)):
            raise Fault(f"the checkpoint of {folder} would upload the secrets. Choose another folder", *place)


def _and_above(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


_Path = Annotated[str, Field(max_length=4096)]
FilePath = Annotated[_Path, AfterValidator(_file_path)]
CredentialFolder = Annotated[_Path, AfterValidator(_credential_folder)]
CheckpointFolder = Annotated[_Path, AfterValidator(_checkpoint_folder)]
PartOfOutput = Annotated[_Path, AfterValidator(_part_of_output)]
FolderName = Annotated[_Path, AfterValidator(_folder_name)]
