import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tunery
from tests.engine.test_fast_path import assert_same_maths
from tests.runs import QUICK, largest_difference, prepared, weights_in
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, records
from tunery.actions.train import teaching
from tunery.engine.path import PlainPath
from tunery.specs.shrinking import DistilOptions
from tunery.storage.model_info import read_info

ONLY_THE_TEACHER = QUICK | {"distil.weight": 1, "train.max_steps": 150, "train.batch_size": 16}


@pytest.fixture(scope="module")
def pruned(tuned, tmp_path_factory):
    root = tmp_path_factory.mktemp("pruned")

    def get(task):
        if not (root / task).exists():
            tunery.prune(tuned(task), records(task, 120), out=root / task, spec={"prune.work": 0.35})
        return root / task

    return get


@pytest.mark.parametrize("task", TASKS)
def test_a_pruned_model_recovers_from_its_parent_alone(task, pruned, tuned, tmp_path):
    spec = ONLY_THE_TEACHER | {"train.max_steps": 60}
    result = tunery.retrain(pruned(task), records(task, 120), out=tmp_path, spec=spec)
    assert (result.teacher, result.fast_path, result.spec["method"]) == (str(tuned(task)), True, "full")
    assert result.teacher_metrics == pytest.approx(read_info(tuned(task)).metrics, rel=1e-4)
    assert result.metrics["loss"] < 0.9 * result.metrics_before["loss"]
    assert read_info(tmp_path).held_out == read_info(tuned(task)).held_out
    assert not (tmp_path / "checkpoints/teacher").exists()


@pytest.mark.parametrize("task", TASKS)
def test_the_loss_is_the_textbooks_on_both_paths(task, tiny_model):
    family, spec = "llama" if task == CHAT else "bert", {"train.dropout": 0, "method": "full"}
    student, _, encoded = prepared(tiny_model(family), records(task, 9), spec)
    teacher, _, _ = prepared(tiny_model(family, initializer_range=0.3), records(task, 9), spec)
    examples, temperature, axis = encoded.examples, 1 if task == CHAT else 3, int(task != ANSWERS)
    options = DistilOptions(temperature=temperature, top_tokens=4096)
    with torch.no_grad():
        own = PlainPath(student).loss(examples[:])
        expected = 0
        for example in examples:
            ours, theirs = (PlainPath(one)._logits([example]) / temperature for one in (student, teacher))
            ours, theirs = (one if axis else one.T for one in (ours, theirs))
            expected += F.cross_entropy(ours, theirs.softmax(1), reduction="sum") / (2 - axis)
            if task != CHAT:
                expected -= F.cross_entropy(theirs, theirs.softmax(1), reduction="sum") / (2 - axis)
    examples.teach(teacher.lessons(PlainPath(teacher), examples, options, 100))
    student.teacher_weight, student.temperature = 0.6, temperature
    found = PlainPath(student).loss(examples[:]).item()
    assert found == pytest.approx(float(0.4 * own + 0.6 * temperature**2 * expected), rel=1e-4)
    assert_same_maths(student, examples[:])


@pytest.mark.parametrize("task", [TEXT, TOKENS])
def test_any_teacher_teaches_labels_to_a_student_with_another_tokenizer(task, tuned, tiny_model, tmp_path):
    """The teacher knows one more label, and the data's own labels are shuffled, so only it can be right."""
    teacher, rows = tmp_path / "teacher", records(task, 200, kinds=("colour", "fruit"))
    tunery.train(records(task, 200), tuned(task), out=teacher, spec=QUICK | {"train.max_steps": 100})
    swapped = {"colour": "fruit", "fruit": "colour", "B-colour": "B-fruit", "B-fruit": "B-colour", "O": "O"}
    wrong = [
        row
        | ({"label": swapped[row["label"]]} if task == TEXT else {"tags": [*map(swapped.get, row["tags"])]})
        for row in rows
    ]
    spec = ONLY_THE_TEACHER | {"eval.holdout": 0}
    tunery.retrain(tiny_model("roberta"), wrong, teacher=teacher, out=tmp_path / "student", spec=spec)
    scores = tunery.evaluate(tmp_path / "student", records(task, seed=9, kinds=("colour", "fruit"))).metrics
    assert scores["accuracy" if task == TEXT else "f1"] > 0.8


def test_the_teacher_is_asked_once_even_across_a_stop(pruned, tmp_path, monkeypatch):
    rows, spec, calls = records(CHAT, 120), QUICK | {"train.max_steps": 40}, []
    write = teaching._write_lessons
    monkeypatch.setattr(teaching, "_write_lessons", lambda *given: calls.append(1) or write(*given))

    def crash(event):
        if event.kind == "step" and event.step == 25:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tunery.retrain(pruned(CHAT), rows, out=tmp_path / "a", spec=spec, callbacks=[crash])
    (lessons,) = (tmp_path / "a").glob("checkpoints/teacher/*/lesson.npy")
    np.testing.assert_allclose(np.load(lessons).sum(1), 1, rtol=1e-5)
    events = []
    tunery.retrain(pruned(CHAT), rows, out=tmp_path / "a", spec=spec, callbacks=[events.append])
    assert (len(calls), next(event.step for event in events if event.kind == "step")) == (1, 21)
    tunery.retrain(pruned(CHAT), rows, out=tmp_path / "b", spec=spec)
    assert largest_difference(weights_in(tmp_path / "a"), weights_in(tmp_path / "b")) == 0


@pytest.mark.parametrize(
    ("task", "key", "value"),
    [(TEXT, "weight", 0), (TEXT, "weight", 0.2), (TEXT, "temperature", 5), (CHAT, "top_tokens", 1)],
)
def test_each_setting_changes_the_weights(task, key, value, pruned, tmp_path):
    for name, spec in (("usual", {}), ("other", {f"distil.{key}": value})):
        tunery.retrain(
            pruned(task), records(task), out=tmp_path / name, spec=QUICK | {"eval.holdout": 0} | spec
        )
    assert largest_difference(weights_in(tmp_path / "usual"), weights_in(tmp_path / "other")) > 1e-5


def test_a_parent_that_moved_is_found_beside_and_one_that_changed_is_not_used(tuned, tmp_path):
    parent = shutil.copytree(tuned(TEXT), tmp_path / "parent")
    tunery.prune(parent, records(TEXT), out=tmp_path / "once", spec={"prune.channels": 30})
    tunery.prune(tmp_path / "once", records(TEXT), out=tmp_path / "twice", spec={"prune.layers": 1})
    parent.rename(tmp_path / "moved")
    shutil.copytree(tuned(TEXT, "distilbert"), parent)
    result = tunery.retrain(tmp_path / "twice", records(TEXT), out=tmp_path / "a", spec=QUICK)
    assert result.teacher == str(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved")
    with pytest.raises(tunery.InputError, match=r"is gone or has changed.*--teacher"):
        tunery.retrain(tmp_path / "twice", records(TEXT), out=tmp_path / "b", spec=QUICK)


def test_a_teacher_that_cannot_teach_is_refused(tuned, tiny_model, tmp_path):
    for task, student, teacher, rows, message in (
        (TEXT, "bert", None, {}, "has no teacher"),
        (TEXT, "bert", tuned(TOKENS), {}, "not been trained for text-classification"),
        (TEXT, "bert", tuned(TEXT), {"kinds": ("animal", "tool")}, "lacks the labels tool"),
        (ANSWERS, "roberta", tuned(ANSWERS), {}, "another vocabulary"),
    ):
        with pytest.raises(tunery.InputError, match=message):
            tunery.retrain(
                tiny_model(student), records(task, **rows), teacher=teacher, out=tmp_path / "a", spec=QUICK
            )
        assert not (tmp_path / "a").exists()
