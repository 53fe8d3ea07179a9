import os
import shutil

import pytest

from tests import runs, services
from tests.conftest import skip_outside_ci
from tests.toy_data import CHAT, records

LEARNT = {
    "train.max_steps": 120,
    "train.dropout": 0,
    "train.fit_head_first": False,
    "train.batch_size": 16,
    "train.max_length": 48,
    "method": "full",
}


@pytest.fixture(scope="session")
def tuned(tiny_model, tmp_path_factory):
    """The folder of a tiny model that has learnt a task. Keywords change its config."""
    train, made = runs.Trainer(tiny_model, tmp_path_factory.mktemp("tuned")), {}

    def get(task, family=None, spec=None, **config):
        family = family or ("llama" if task == CHAT else "bert")
        if (key := repr((task, family, spec, config))) not in made:
            settings = LEARNT | {"train.keep_checkpoints": 0} | (spec or {})
            made[key] = train(task, settings, records(task, 120), tiny_model(family, **config)).folder
        return made[key]

    return get


@pytest.fixture
def llama_cpp(monkeypatch):
    folder = services.ROOT / "llama" / "bin"
    if not (folder / "llama-server").exists():
        skip_outside_ci("needs llama.cpp; run .ci/install-services")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{folder}")
    return folder


@pytest.fixture
def without_llama_cpp(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, *rest: None if "llama" in name else which(name, *rest))
