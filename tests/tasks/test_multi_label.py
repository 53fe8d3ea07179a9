import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import tunery
from tests import runs
from tests.toy_data import LABELS, records
from tunery.engine.path import PlainPath
from tunery.tasks.multi_label_classification import thresholds

TEST = records(LABELS, 60, seed=1)


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    train = runs.Trainer(tiny_model, tmp_path_factory.mktemp("labels"))
    return train(LABELS, runs.LEARNS | {"eval.holdout": 0.3}, data=records(LABELS, 200))


def test_it_learns_and_scores_as_scikit_learn_does(run):
    metrics, predictions = (
        tunery.evaluate(run.folder, TEST).metrics,
        tunery.predict(run.folder, TEST).predictions,
    )
    binarizer = MultiLabelBinarizer().fit(one["labels"] for one in TEST)
    true, found = (binarizer.transform(one["labels"] for one in rows) for rows in (TEST, predictions))
    assert metrics["micro_f1"] == pytest.approx(f1_score(true, found, average="micro"))
    assert metrics["micro_f1"] > f1_score(true, np.ones_like(true), average="micro") + 0.2
    assert metrics["macro_f1"] == pytest.approx(f1_score(true, found, average="macro"))
    assert metrics["exact_match"] == (true == found).all(1).mean()


def test_plain_transformers_gives_the_same_scores_and_loss(run):
    pipeline = transformers.pipeline("text-classification", str(run.folder), top_k=None, device="cpu")
    [ours] = tunery.predict(run.folder, text=TEST[0]["text"]).predictions
    assert ours["scores"] == pytest.approx(
        {o["label"]: o["score"] for o in pipeline([TEST[0]["text"]])[0]}, abs=1e-5
    )
    objective, codec, encoded = runs.prepared(str(run.folder), TEST[:1])
    inputs = pipeline.tokenizer([TEST[0]["text"]], return_tensors="pt")
    theirs = pipeline.model(**inputs, labels=torch.tensor([codec.target_of(TEST[0])]).float()).loss
    assert PlainPath(objective).loss(encoded.examples[:]).item() == pytest.approx(theirs.item(), abs=1e-6)


def test_thresholds_come_from_the_held_out_rows_and_never_from_later_data(train):
    run = train(LABELS, {"eval.holdout": 0.3, "train.fit_head_first": False}, data=records(LABELS, 200))
    chosen = run.result.spec["multi_label"]["thresholds"]
    assert set(chosen) == {"animal", "colour", "fruit", "old", "new"} and set(chosen.values()) != {0.5}
    assert tunery.evaluate(run.folder, records(LABELS, 200)).metrics == pytest.approx(run.result.metrics)
    assert tunery.evaluate(run.folder, TEST).spec["multi_label"]["thresholds"] == chosen
    for one in tunery.predict(run.folder, TEST).predictions:
        assert one["labels"] == [label for label, score in one["scores"].items() if score >= chosen[label]]


def test_a_threshold_can_be_given_for_all_labels_or_for_one(run):
    def predicted(**spec):
        return tunery.predict(run.folder, TEST[:5], spec=spec)

    assert all(len(one["labels"]) == 5 for one in predicted(multi_label={"thresholds": 0}).predictions)
    result = predicted(**{"multi_label.thresholds.old": 0})
    assert result.spec["multi_label"]["thresholds"] == run.result.spec["multi_label"]["thresholds"] | {
        "old": 0
    }
    with pytest.raises(tunery.InputError, match=r"there is no label 'olde'. Did you mean 'old'"):
        predicted(**{"multi_label.thresholds.olde": 0})


def test_with_no_rows_held_out_they_are_one_half(train):
    folder = train(LABELS, {"eval.holdout": 0, "train.fit_head_first": False}).folder
    assert tunery.evaluate(folder, TEST).spec["multi_label"]["thresholds"] == 0.5


@pytest.mark.parametrize(("right", "wrong", "least"), [(2, 1, 0.5), (20, 10, 0.25), (3, 0, 0.25)])
def test_a_threshold_moves_only_for_more_than_chance_would_gain(right, wrong, least):
    scores = np.array([0.9] * 50 + [0.4] * (right + wrong) + [0.1] * 50)[:, None]
    truth = np.array([True] * (50 + right) + [False] * (wrong + 50))[:, None]
    assert f1_score(truth, scores > 0.25) > f1_score(truth, scores > 0.5)
    assert thresholds.fitted(scores, truth) == [least]


def test_no_threshold_does_better_and_rare_labels_share_one():
    generator = np.random.default_rng(0)
    truth = generator.random((200, 4)) < [0.5, 0.2, 0.02, 0.01]
    scores = (0.2 * truth + 0.3 * generator.random(truth.shape)).round(2)
    found = thresholds.fitted(scores, truth)
    for own, is_true, least in zip(scores.T[:2], truth.T, found, strict=False):
        assert f1_score(is_true, own >= least) == max(f1_score(is_true, own >= other) for other in set(own))
    assert found[2] == found[3] != 0.5


@pytest.mark.parametrize(
    "loss", [{"class_weights": "balanced"}, {"class_weights": {"old": 9}}, {"label_smoothing": 0.2}]
)
def test_the_settings_of_the_loss_count(run, loss):
    def loss_with(spec):
        objective, _, encoded = runs.prepared(str(run.folder), TEST[:9], spec)
        return PlainPath(objective).loss(encoded.examples[:]).item()

    assert loss_with({"train.loss": loss}) > 1.05 * loss_with({})
