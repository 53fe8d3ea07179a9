"""Finds the Workspace among a file's objects, and the training configuration that it names."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunery.kaito.draft import Draft
from tunery.kaito.fields import Fields
from tunery.specs.errors import InputError, some
from tunery.storage.spec_files import Manifests, parse_documents, read_text

_VERSIONS = ("kaito.sh/v1beta1", "kaito.sh/v1alpha1")
_CONFIG_KEY = "training_config.yaml"
_TEMPLATE_NAMES = {"lora-params-template": "lora", "qlora-params-template": "qlora"}
_QUANTIZED = {
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_compute_dtype": "bfloat16",
    "bnb_4bit_use_double_quant": True,
}


@dataclass(frozen=True)
class Workspace:
    root: Fields
    resource: Fields
    tuning: Fields
    method: str
    config: Fields
    """What is under `training_config`."""


@dataclass(frozen=True, eq=False)
class _Object:
    content: dict[str, Any]
    file: Path

    @property
    def kind(self) -> str:
        return Fields(self.content, self.file).get_or("kind", "object")

    @property
    def name(self) -> str:
        return self._metadata("name")

    @property
    def namespace(self) -> str:
        return self._metadata("namespace")

    @property
    def training_text(self) -> str | None:
        if self.kind != "ConfigMap":
            return None
        return Fields(self.content, self.file).part("data").get(_CONFIG_KEY, str)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()

    def _metadata(self, key: str) -> str:
        return Fields(self.content, self.file).part("metadata").get_or(key, "")


def open_workspace(manifests: Manifests, draft: Draft) -> Workspace:
    objects = list(_objects(manifests.documents, manifests.path))
    workspace = _the_workspace(objects, manifests.path)
    root = Fields(workspace.content, manifests.path)
    for key in ("kind", "metadata", "status"):  # They describe the object, and ask for nothing.
        root.raw(key)
    if root.get("apiVersion", str) not in _VERSIONS:
        raise InputError(root.problem("apiVersion", f"should be {' or '.join(_VERSIONS)}."))
    if root.has("inference"):
        raise InputError(root.problem("inference", "cannot go with tuning. Remove it."))
    tuning = root.part("tuning")
    method = tuning.get_or("method", "").lower()
    if method not in ("lora", "qlora"):
        raise InputError(tuning.problem("method", "should be lora or qlora."))

    named = tuning.get_or("config", "")
    config_map = _config_map(named, method, workspace, objects)
    if config_map and config_map.file != manifests.path:
        draft.warn(f"The {config_map} is taken from {config_map.file}.")
    if others := [one for one in objects if one not in (workspace, config_map)]:
        draft.warn(f"These objects in {manifests.path} are not used: {some(others, 20)}.")
    config = (
        _training_config(config_map)
        if config_map
        else Fields(_template(_TEMPLATE_NAMES.get(named, method)), f"{manifests.path}, KAITO's template")
    )
    return Workspace(root, root.part("resource"), tuning, method, config)


def _objects(documents: Iterable[object], file: Path) -> Iterator[_Object]:
    for document in documents:
        items = document.get("items") if isinstance(document, dict) else None
        for content in items if isinstance(items, list) else [document]:
            if not isinstance(content, dict) or "kind" not in content:
                raise InputError(
                    f"{file} has a document with no 'kind'. Each must be a Kubernetes object: give "
                    "tunery's own settings with --set, and put training_config in a ConfigMap."
                )
            yield _Object(content, file)


def _the_workspace(objects: list[_Object], file: Path) -> _Object:
    workspaces = [one for one in objects if one.kind == "Workspace"]
    tuning = [one for one in workspaces if one.content.get("tuning") is not None]
    if len(tuning) == 1:
        return tuning[0]
    if tuning:
        raise InputError(f"{file} has several Workspaces that tune: {some(tuning)}. Keep one in a file.")
    if not workspaces:
        raise InputError(
            f"{file} holds {some(objects) or 'an empty list'}, and no KAITO Workspace. Give the Workspace's "
            "file; its ConfigMap can be in that file or in one beside it."
        )
    if any("inference" in one.content for one in workspaces):
        raise InputError(
            f"{file}: the Workspace has 'inference' and no 'tuning', so there is nothing to train. "
            "To serve a model, use `tunery serve` or `tunery deployments`."
        )
    raise InputError(f"{file}: the Workspace has no 'tuning'. Add it at the top level, and not under 'spec'.")


def _config_map(named: str, method: str, workspace: _Object, objects: list[_Object]) -> _Object | None:
    """None stands for KAITO's own template."""
    name, file = named or f"{method}-params-template", workspace.file

    def matching(candidates: Iterable[_Object]) -> list[_Object]:
        found = [one for one in candidates if one.kind == "ConfigMap" and one.name == name]
        # A template is in KAITO's namespace until it is copied to the Workspace's.
        near = [one for one in found if not workspace.namespace or one.namespace in ("", workspace.namespace)]
        return near or (found if name in _TEMPLATE_NAMES else [])

    found = matching(objects) or (matching(_beside(file, name)) if named else [])
    if len({one.training_text for one in found}) > 1:
        raise InputError(
            f"{file}: there are different ConfigMaps called '{name}', in {some(one.file for one in found)}. "
            "Keep only the right one in the Workspace's file."
        )
    if found:
        return found[0]
    if name not in _TEMPLATE_NAMES:
        place = f" -n {workspace.namespace}" if workspace.namespace else ""
        raise InputError(
            f"{file}: tuning.config names the ConfigMap '{name}', which is not in this file or one beside it"
            f"{place and ' with that namespace'}. Add it: kubectl get configmap {name}{place} -o yaml > "
            f"{name}.yaml. Or remove tuning.config, for KAITO's template."
        )
    strays = [one.name for one in objects if one.training_text and one.name not in _TEMPLATE_NAMES]
    if strays and not named:
        raise InputError(
            f"{file}: tuning.config is missing, so KAITO would ignore the ConfigMap '{strays[0]}'. "
            f"Add 'config: {strays[0]}' under tuning, or remove the ConfigMap."
        )
    return None


def _beside(file: Path, name: str) -> Iterator[_Object]:
    """Only files that mention the ConfigMap are parsed, so that a broken stranger does no harm."""
    for other in sorted(file.parent.glob("[!.]*")):
        text = ""
        if other != file and other.suffix.lower() in (".yaml", ".yml", ".json") and other.is_file():
            with suppress(InputError):
                text = read_text(other)
        if name in text and _CONFIG_KEY in text:
            yield from _objects(parse_documents(text, other), other)


def _training_config(config_map: _Object) -> Fields:
    origin = f"{config_map.file}, {config_map}"
    if (text := config_map.training_text) is None:
        raise InputError(f"{origin}: data has no '{_CONFIG_KEY}'. Put the settings there, as a text.")
    documents = parse_documents(text, f"{origin}, {_CONFIG_KEY}")
    top = documents[0] if len(documents) == 1 else None
    if not isinstance(top, dict) or top.keys() != {"training_config"}:
        raise InputError(
            f"{origin}: {_CONFIG_KEY} should have the one key 'training_config'. Indent the rest below it."
        )
    if not isinstance(top["training_config"], dict):
        raise InputError(f"{origin}: training_config should hold sections, such as LoraConfig.")
    return Fields(top["training_config"], origin)


def _template(method: str) -> dict[str, Any]:
    """The values of KAITO's template that bear on training."""
    return {
        "ModelConfig": {"torch_dtype": "bfloat16"},
        "QuantizationConfig": _QUANTIZED if method == "qlora" else {},
        "LoraConfig": {"r": 8, "lora_alpha": 8, "lora_dropout": 0},
        "TrainingArguments": {"per_device_train_batch_size": 1, "save_strategy": "no"},
        "DatasetConfig": {"train_test_split": 1},
    }
