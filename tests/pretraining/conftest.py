import pytest

import tunery
from tests.pretraining.corpora import documents, new


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """The result of a run from nothing, which has learnt the toy corpus."""
    root, made = tmp_path_factory.mktemp("pretrained"), {}

    def get(family):
        if family not in made:
            spec = new(family) | {"train.max_steps": 100, "train.batch_size": 16, "train.eval_every": 100}
            made[family] = tunery.train(documents(400), out=root / family, spec=spec)
        return made[family]

    return get
