import itertools
import json

import pytest

import tunery


@pytest.fixture
def augment(tmp_path):
    """Gives the result, and the records that were written. Keywords are settings."""
    numbers = itertools.count()

    def run(data, transforms=None, model=None, spec=None, **settings):
        out = tmp_path / f"more-{next(numbers)}.jsonl"
        spec = {"augment.transforms": transforms} | (spec or {}) | settings
        result = tunery.augment(data, model, out=out, spec=spec)
        return result, [json.loads(line) for line in out.read_text().splitlines()]

    return run


@pytest.fixture(scope="session")
def masked_model(tiny_model, tmp_path_factory):
    """The folder of a tiny random masked language model of a family."""
    import transformers

    def make(family):
        folder = tmp_path_factory.getbasetemp() / f"masked-{family}"
        if not folder.exists():
            tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model(family))
            if tokenizer.mask_token is None:
                tokenizer.add_special_tokens({"mask_token": "<mask>"})
            transformers.set_seed(0)
            transformers.AutoModelForMaskedLM.from_pretrained(tiny_model(family)).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        return str(folder)

    return make
