"""KAITO objects for tests."""

import yaml

from tunery import kaito
from tunery.specs import parsing
from tunery.specs.train import TrainSpec
from tunery.storage.spec_files import read_spec_for


def workspace(preset="qwen2.5-coder-7b-instruct", resource=None, **tuning):
    return {
        "apiVersion": "kaito.sh/v1beta1",
        "kind": "Workspace",
        "metadata": {"name": "bot"},
        "resource": resource or {},
        "tuning": {"preset": {"name": preset}, "method": "lora"} | tuning,
    }


def config_map(name="mine", **sections):
    text = yaml.safe_dump({"training_config": sections})
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"training_config.yaml": text},
    }


def write(path, *objects):
    path.write_text(yaml.safe_dump_all(objects))
    return path


def translated(path, overrides=None, *, has_data=True, on_server=False):
    """Every setting by its dotted key, the warnings as one text, and the data's address."""
    found = kaito.translate(
        read_spec_for("train", path), overrides or {}, has_data=has_data, on_server=on_server
    )
    settings = parsing.flatten(parsing.build(TrainSpec, found.settings))
    return settings, "\n".join(found.warnings), found.address
