from functools import cache

import pytest

import tunery
from tests.vision import shapes
from tunery.tasks.codec import codec_of

SIZE = {"image.width": 64, "image.height": 64}
_LEARNING = SIZE | {"device": "cpu", "train.batch_size": 8, "train.keep_checkpoints": 0}
_ENOUGH = {
    shapes.CLASSES: {"train.max_steps": 6, "train.learning_rate": 1e-3},
    shapes.BOXES: {"train.max_steps": 60, "train.learning_rate": 2e-3},
    shapes.MASKS: {"train.max_steps": 24, "train.learning_rate": 5e-3},
}


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    root = tmp_path_factory.mktemp("image-models")
    return cache(lambda family: shapes.save_model(root / family, family))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    return cache(lambda task, count=24, seed=0: shapes.saved(root, task, count, seed))


@pytest.fixture(scope="session")
def tuned(base, data, tmp_path_factory):
    """The result of training. Only a task's usual family is given the time to learn."""

    @cache
    def get(task, family):
        brief = {} if family == shapes.USUAL_FAMILY[task] else {"train.max_steps": 2}
        spec, out = _LEARNING | _ENOUGH[task] | brief, tmp_path_factory.mktemp("tuned")
        spec["train.eval_every"] = spec["train.max_steps"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(codec_of(task), "pictures", lambda *_: [])
            return tunery.train(data(task), base(family), out=out, eval=data(task, 9, 1), spec=spec)

    return lambda task, family=None: get(task, family or shapes.USUAL_FAMILY[task])


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes longer than training a tiny model."""
    for task in shapes.TASKS:
        monkeypatch.setattr(codec_of(task), "pictures", lambda *_: [])
