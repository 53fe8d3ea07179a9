import pytest

import tunery
from tests import runs
from tests.toy_data import CHAT, records

BRIEF = {"train.max_steps": 25, "train.max_length": 48, "train.keep_checkpoints": 0, "eval.holdout": 0}
BRIEF |= {"train.fit_head_first": False, "train.fast_path": False, "method": "full"}


@pytest.fixture(scope="session")
def made(tiny_model, tmp_path_factory):
    """The folder of a briefly tuned tiny model, or of an export of it."""
    root = tmp_path_factory.mktemp("served")
    train, folders = runs.Trainer(tiny_model, root), {}

    def get(task, precision=None, seed=0, format="onnx"):
        if (key := (task, precision, seed, format)) in folders:
            return folders[key]
        if precision:
            out = root / f"export-{len(folders)}-{task}"
            tunery.export(get(task, seed=seed), out=out, format=format, precision=precision)
        else:
            spec = BRIEF | {"seed": seed} | ({"train.max_steps": 60} if task == CHAT else {})
            out = train(task, spec, records(task, 60, seed)).folder
        folders[key] = out
        return out

    return get
