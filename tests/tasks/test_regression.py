import numpy as np
import pytest
import torch
import transformers
from scipy.stats import spearmanr
from sklearn.metrics import r2_score

import tunery
from tests import runs
from tests.toy_data import NUMBERS, TEXT, records

TEST = records(NUMBERS, 30, seed=1)


def in_units(rows, factor, offset):
    return [row | {"value": offset + factor * row["value"]} for row in rows]


def values(model, rows=TEST):
    return np.array([one["value"] for one in tunery.predict(model, rows).predictions])


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    train = runs.Trainer(tiny_model, tmp_path_factory.mktemp("numbers"))
    return train(
        NUMBERS,
        runs.LEARNS | {"train.fit_head_first": False},
        data=in_units(records(NUMBERS, 150), 1000, 50_000),
    )


def test_it_learns_and_scores_as_the_references_do(run):
    rows = in_units(TEST, 1000, 50_000)
    true, found = np.array([row["value"] for row in rows]), values(run.folder)
    expected = {
        "rmse": np.sqrt(np.mean((true - found) ** 2)),
        "mae": np.abs(true - found).mean(),
        "spearman": spearmanr(true, found).statistic,
        "r2": r2_score(true, found),
    }
    assert tunery.evaluate(run.folder, rows).metrics == pytest.approx(expected) and expected["r2"] > 0.8
    assert run.result.spec["train"]["lower_is_better"]
    assert run.result.metrics["rmse"] == min(one["rmse"] for one in run.of("evaluation", "metrics"))


def test_plain_transformers_gives_the_value_in_the_datas_own_units(run):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(run.folder)
    inputs = transformers.AutoTokenizer.from_pretrained(run.folder)(TEST[0]["text"], return_tensors="pt")
    with torch.no_grad():
        assert model(**inputs).logits.item() == pytest.approx(values(run.folder)[0], rel=1e-5)


@pytest.mark.parametrize(
    ("family", "spec"),
    [
        ("bert", {}),
        ("bert", {"train.fit_head_first": False, "train.optimizer": "sgd", "train.weight_decay": 1}),
        ("roberta", {"method": "lora", "train.fit_head_first": False, "train.weight_decay": 1}),
        ("llama", {"train.fit_head_first": False}),
    ],
)
def test_the_unit_of_the_values_changes_nothing(train, tiny_model, family, spec):
    """A decoder's head has no bias, so only there does an offset matter."""
    found = []
    for factor, offset in ((1, 0), (2**-20, 0), (2**20, 2**25 * (family != "llama"))):
        data = in_units(records(NUMBERS, 30), factor, offset)
        run = train(NUMBERS, spec | {"eval.holdout": 0}, data=data, model=tiny_model(family))
        found.append((values(run.folder, TEST[:6]) - offset) / factor)
    assert np.ptp(found[0]) > 0.01
    assert found[1] == pytest.approx(found[0], abs=1e-5)
    # An offset rounds. A fitted head's bias has no gradient at first, and Adam makes that a whole step.
    assert found[2] == pytest.approx(found[0], abs=2e-3 if spec else 0.2)


def test_sixteen_bits_still_tell_years_apart(train):
    data, spec = in_units(records(NUMBERS, 30), 0.1, 2024), {"eval.holdout": 0, "train.fit_head_first": False}
    exact, rounded = (train(NUMBERS, spec | {"train.precision": one}, data=data) for one in ("fp32", "bf16"))
    assert rounded.of("step", "loss") == pytest.approx(exact.of("step", "loss"), rel=0.05)


def test_a_model_goes_on_reading_its_numbers_as_it_did(train):
    stars = [{"text": row["text"], "stars": 1 + n % 3} for n, row in enumerate(records(TEXT, 24))]
    spec = {"train.fit_head_first": False, "train.max_steps": 1}
    assert train(data=stars, spec=spec).result.task == TEXT
    first = train(data=stars, spec=spec | {"task": NUMBERS})
    assert train(data=stars, spec=spec, model=first.folder).result.task == NUMBERS


def test_a_table_of_predictions_has_numbers(run, tmp_path):
    import openpyxl

    tunery.predict(run.folder, TEST[:1], out=tmp_path / "out.xlsx")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["C2"].value == pytest.approx(
        values(run.folder)[0]
    )
