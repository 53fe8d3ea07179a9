import json
import shutil

import pytest

import tunery
from tests.runs import QUICK, as_flags, command, write_jsonl
from tests.toy_data import ANSWERS, CHAT, TEXT, records
from tunery.actions.optimize import rows as row_division
from tunery.actions.optimize import session
from tunery.specs.context import Inputs
from tunery.specs.shrinking import OptimizeSpec
from tunery.storage.model_info import read_trained_rows

DEEP = {"num_hidden_layers": 4}
RECOVERS = QUICK | {"train.max_steps": 60, "train.batch_size": 16}
TRAINED, FRESH = records(TEXT, 120), records(TEXT, 30, seed=7)


@pytest.fixture(autouse=True)
def time_by_size(monkeypatch):
    """A tiny model's real times are all noise."""
    time_all = session.Session._time_all

    def by_size(self):
        source = time_all(self)
        for candidate in (source, *self._candidates.values()):
            assert candidate.milliseconds > 0
            candidate.milliseconds = candidate.parameters * (1 if candidate.precision == "int8" else 2) / 1e4
        return source

    monkeypatch.setattr(session.Session, "_time_all", by_size)


def tried(result):
    return [(one.work, one.precision, one.passed) for one in result.candidates]


def test_the_fastest_that_passes_is_kept_and_scored_on_other_rows(tuned, tmp_path):
    source = tuned(TEXT, **DEEP)
    spec = RECOVERS | {"optimize.work": [0.7, 0.5, 0.25]}
    result = tunery.optimize(source, TRAINED, eval=FRESH, out=tmp_path / "out", max_drop=6, spec=spec)
    assert tried(result) == [(1, "fp32", True), (1, "int8", True), (0.5, "int8", True), (0.25, "int8", True)]
    assert (result.chosen, result.choice_examples, result.eval_examples) == (result.candidates[-1], 18, 30)
    assert result.metrics == pytest.approx(tunery.evaluate(tmp_path / "out", FRESH).metrics)
    assert result.source_metrics == pytest.approx(tunery.evaluate(source, FRESH).metrics, rel=1e-4)
    assert result.chosen.bytes == (tmp_path / "out/model.onnx").stat().st_size
    assert (tmp_path / "out" / result.plot).read_bytes().startswith(b"\x89PNG")
    assert list(read_trained_rows(tmp_path / "out")) == list(read_trained_rows(source))
    assert not [path for path in (tmp_path / "out").iterdir() if path.is_dir()]
    tunery.export(tmp_path / "out", out=tmp_path / "repository", format="triton")


def test_a_model_that_loses_too_much_is_shown_and_not_chosen(tuned, tmp_path):
    ruinous = QUICK | {"train.learning_rate": 1, "optimize": {"work": [0.5, 0.01], "precisions": "int8"}}
    result = tunery.optimize(tuned(TEXT, **DEEP), TRAINED, out=tmp_path, max_drop=12, spec=ruinous)
    assert tried(result) == [(1, "int8", True), (0.5, "int8", False)]
    assert (result.chosen.work, result.candidates[1].drop > 12) == (1, True)


def test_a_repeated_command_makes_nothing_twice(tuned, tmp_path):
    source, spec, stages = tuned(TEXT, **DEEP), RECOVERS | {"optimize.work": [0.5, 0.25]}, []

    def crash_once(event):
        stages.append(event.message)
        if event.message == "25% of the work: Training" and stages.count(event.message) == 1:
            raise KeyboardInterrupt

    options = {"out": tmp_path, "spec": spec, "callbacks": [crash_once], "max_drop": 50}
    with pytest.raises(KeyboardInterrupt):
        tunery.optimize(source, TRAINED, **options)
    with pytest.raises(tunery.InputError, match="is not empty"):
        tunery.optimize(source, FRESH, **options)
    assert tunery.optimize(source, TRAINED, **options).chosen.work == 0.25
    counts = {"Asking the teacher": 1, "Trying shapes": 2, "Writing onnx": 4, ": Scoring the source": 2}
    for ending, times in counts.items():
        assert sum((stage or "").endswith(ending) for stage in stages) == times


@pytest.mark.parametrize(("task", "family"), [(ANSWERS, "bert"), (CHAT, "llama"), (CHAT, "gpt2")])
def test_other_tasks_and_what_cannot_be_pruned(task, family, tuned, tmp_path):
    spec = QUICK | {"optimize": {"work": [0.5], "precisions": ["int8"]}}
    result = tunery.optimize(tuned(task, family), records(task, 120), out=tmp_path, max_drop=100, spec=spec)
    assert result.chosen.work == (1 if family == "gpt2" else 0.5)
    assert any("cannot prune" in warning for warning in result.warnings) == (family == "gpt2")
    assert len(tunery.predict(tmp_path, records(task, 2)).predictions) == 2


@pytest.mark.parametrize(
    ("data", "other", "sizes"),
    [
        (TRAINED, None, (102, 9, 9)),
        (TRAINED, FRESH, (102, 18, 30)),
        (TRAINED, FRESH + TRAINED[:50], (102, 18, 30)),
        (TRAINED, records(TEXT, 100, seed=8), (102, 50, 50)),
        (records(TEXT, 100, seed=8), None, (70, 15, 15)),
    ],
)
def test_no_row_serves_twice_and_none_that_was_trained_on_is_scored(data, other, sizes, tuned):
    rows = row_division.divide(OptimizeSpec(model=str(tuned(TEXT)), task=TEXT), Inputs(data, other))
    learnt, choice, report = (set(one.digest.keys) for one in (rows.learning.train, rows.choice, rows.report))
    assert (len(learnt), len(choice), len(report)) == sizes
    assert not choice & report and not (choice | report) & {*learnt, *read_trained_rows(tuned(TEXT))}


def test_an_adapters_base_is_never_replaced_and_much_evaluation_data_is_fine(tiny_model, train, tmp_path):
    base = shutil.copytree(tiny_model("bert"), tmp_path / "base")
    adapter, spec = (
        train(TEXT, {"method": "lora"}, model=base).folder,
        QUICK | {"optimize.work": [0.5], "optimize.precisions": "fp32"},
    )
    with pytest.raises(tunery.InputError, match="would replace the model"):
        tunery.optimize(adapter, records(TEXT), out=base, overwrite=True)
    other = records(TEXT, 200, seed=4)
    assert (
        tunery.optimize(adapter, records(TEXT), eval=other, out=tmp_path / "out", spec=spec).choice_examples
        == 100
    )


def test_with_no_unseen_rows_it_asks_for_some(tuned, tmp_path):
    with pytest.raises(tunery.InputError, match=r"never trained on.*--eval"):
        tunery.optimize(tuned(TEXT, spec={"eval.holdout": 0}), TRAINED, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("data", "other", "spec", "message", "is_early"),
    [
        (records(TEXT, kinds=("animal", "tool")), FRESH, {}, "labels that the model lacks", True),
        (TRAINED, [row | {"label": "x"} for row in FRESH], {}, "are not the model's", True),
        (TRAINED, None, {"train.max_length": 9999}, "reads at most", True),
        (TRAINED, None, {"optimize.work": 2}, "less than 1", True),
        (TRAINED, None, {"train.best_metric": "wer", "optimize.precisions": "fp32"}, "best_metric", False),
    ],
)
def test_bad_input_leaves_nothing_in_the_way(data, other, spec, message, is_early, tuned, tmp_path):
    events = []
    with pytest.raises(tunery.InputError, match=message):
        tunery.optimize(
            tuned(TEXT, **DEEP), data, eval=other, out=tmp_path, spec=spec, callbacks=[events.append]
        )
    assert not any(tmp_path.iterdir())
    assert any("Writing" in (event.message or "") for event in events) != is_early


def test_the_commands_chain_and_print_their_tables(tuned, tmp_path, capsys):
    from tunery.cli.app import app

    def shown(*words):
        app([*map(str, words)], standalone_mode=False)
        return capsys.readouterr().out

    data, quick = write_jsonl(tmp_path / "data.jsonl", TRAINED), as_flags(QUICK)
    assert "tunery retrain" in shown("prune", tuned(TEXT), data, "--out", tmp_path / "a")
    assert "teacher" in shown("retrain", tmp_path / "a", data, "--out", tmp_path / "b", *quick)
    assert "loses 0.00 points" in shown("export", tmp_path / "b", "--eval", data, "--out", tmp_path / "c")
    assert "chosen" in shown(
        "optimize", tmp_path / "b", data, "--out", tmp_path / "d", "--set", "optimize.work=[]"
    )
    done = command(
        "export", tmp_path / "b", "--out", tmp_path / "e", "--set", "max_difference=1e-12", "--json"
    )
    assert (done.returncode, "Nothing was written" in json.loads(done.stdout)["error"]) == (1, True)
