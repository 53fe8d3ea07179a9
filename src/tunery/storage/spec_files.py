"""Settings from a JSON or YAML file, and from `key=value` words."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tunery.specs.errors import InputError

LARGEST_SPEC_BYTES = 1 << 20
TAKE_MANIFESTS = ("train", "plan")


@dataclass(frozen=True)
class Manifests:
    """A spec file that holds Kubernetes objects, with the settings that are to win over it."""

    path: Path
    documents: list[object]
    overrides: Mapping[str, Any] = field(default_factory=dict)


def read_spec_file(path: Path, kind: str = "spec") -> dict[str, Any]:
    documents = parse_documents(read_text(path, kind), path)
    if kind == "spec" and _are_manifests(documents):
        raise InputError(f"{path} is a Kubernetes manifest. Only train and plan take a KAITO Workspace.")
    return _settings(documents, path)


def read_spec_for(action: str, path: Path) -> dict[str, Any] | Manifests:
    """The file is read once, so it may be a pipe from kubectl."""
    if action not in TAKE_MANIFESTS:
        return read_spec_file(path)
    documents = parse_documents(read_text(path), path)
    if not documents and path.is_fifo():
        raise InputError(f"Nothing came through the pipe {path}. Check the command that writes the spec.")
    return Manifests(path, documents) if _are_manifests(documents) else _settings(documents, path)


def read_text(path: Path, kind: str = "spec") -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_SPEC_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from None
    if len(raw) > LARGEST_SPEC_BYTES:
        raise InputError(f"{path} is over 1 MB, too large for a {kind}. Is it the data file?")
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def parse_assignment(word: str) -> dict[str, Any]:
    key, equals, text = word.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set needs key=value, such as train.epochs=3, but got '{word}'.")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        try:
            value = yaml.safe_load(text) if text.startswith(("[", "{")) else text
        except (yaml.YAMLError, ValueError, RecursionError):
            value = text
    return {key.strip(): value}


def parse_documents(text: str, path: Path | str) -> list[object]:
    """Those that are not empty. `path` names the text in errors."""
    try:
        try:
            documents = [json.loads(text, object_pairs_hook=lambda pairs: _without_repeats(pairs, path))]
        except json.JSONDecodeError:
            documents = _parse_yaml(text, path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply for a spec. Is it the data file?") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid JSON or YAML ({error.problem}). Mend that line.") from None
    except (yaml.YAMLError, ValueError, TypeError):
        raise InputError(f"{path} is not JSON or YAML. `tunery spec train` prints an example.") from None
    return [document for document in documents if document is not None]


def _are_manifests(documents: list[object]) -> bool:
    return any(isinstance(one, dict) and one.keys() & {"apiVersion", "kind"} for one in documents)


def _settings(documents: list[object], path: Path) -> dict[str, Any]:
    if len(documents) > 1:
        raise InputError(f"{path} has several YAML documents. Join them, without the '---' between.")
    settings = documents[0] if documents else {}
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold settings by name. `tunery spec train` prints an example.")
    # The output of `tunery spec --json` works as it is.
    return settings["defaults"] if settings.keys() == {"defaults", "schema"} else settings


def _parse_yaml(text: str, path: Path | str) -> list[Any]:
    class Loader(yaml.SafeLoader):
        pass

    def mapping(loader: Loader, node: yaml.MappingNode) -> dict[str, Any]:
        # Keys stay as typed: a label such as `no` or `007` must not turn into a value.
        pairs = [
            (key.value, loader.construct_object(value, deep=True))
            for key, value in node.value
            if isinstance(key, yaml.ScalarNode)
        ]
        if len(pairs) < len(node.value):
            raise ValueError("a key is not a name")
        return _without_repeats(pairs, path)

    def whole_number(loader: Loader, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 would read 010 as 8, and 1:30 as 90.
        return int(node.value) if node.value.isdecimal() else str(node.value)

    Loader.add_constructor("tag:yaml.org,2002:map", mapping)
    Loader.add_constructor("tag:yaml.org,2002:int", whole_number)
    return list(yaml.load_all(text, Loader))


def _without_repeats(pairs: list[tuple[str, Any]], path: Path | str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in pairs:
        if key in settings:
            raise InputError(f"{path} has '{key}' twice, and only one could count. Join them.")
        settings[key] = value
    return settings
