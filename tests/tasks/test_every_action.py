"""Speech, text to text, several labels and numbers, through each action on one machine."""

import numpy as np
import pytest
import tritonclient.http as triton

import tunery
from tests import runs
from tests.serving.running import Served
from tests.toy_data import LABELS, NUMBERS, REWRITING, SPEECH, records
from tunery.specs.registry import TASKS, lower_is_better
from tunery.tasks.codec import codec_of

ENCODERS, SEQ2SEQ = (LABELS, NUMBERS), (REWRITING, SPEECH)
DATA = {task: records(task, 48 if task in ENCODERS else 14) for task in (*ENCODERS, *SEQ2SEQ)}
SPEC = {"train.max_length": 20, "train.eval_every": 2, "train.checkpoint_every": 2, "eval.holdout": 0.25}


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    train, made = runs.Trainer(tiny_model, folder := tmp_path_factory.mktemp("tasks")), {}
    return lambda task: (
        made.get(task) or made.setdefault(task, train(task, SPEC, DATA[task], out=folder / task))
    )


def close_to(prediction):
    return {
        name: pytest.approx(value, abs=1e-3) if name in ("value", "scores") else value
        for name, value in prediction.items()
    }


@pytest.mark.parametrize("task", DATA)
def test_it_is_recognised_scored_served_and_resumed(trained, train, task):
    run, rows, field = trained(task), DATA[task][:3], TASKS[task].inputs[0]
    assert (run.result.task, run.result.fast_path, tuple(run.result.metrics)) == (
        task,
        True,
        TASKS[task].metrics,
    )
    assert tunery.evaluate(run.folder, DATA[task]).metrics == pytest.approx(run.result.metrics, rel=1e-4)

    expected = [
        {k: v for k, v in one.items() if k != "audio"} for one in tunery.predict(run.folder, rows).predictions
    ]
    with Served(run.folder) as served:
        assert served.predict(task, *({field: row[field]} for row in rows)) == list(map(close_to, expected))
        assert served.predict(task, rows[0][field]) == [close_to(expected[0])]
        tensor = triton.InferInput(field, [1, 1], "BYTES")
        answer = served.triton.infer(task, [tensor.set_data_from_numpy(np.array([[rows[0][field]]], object))])
        assert [one["name"] for one in answer.get_response()["outputs"]] == list(
            codec_of(task).prediction_fields
        )

    again = train(task, SPEC, DATA[task], resume=run.folder / "checkpoints/step-2")
    assert runs.largest_difference(again.weights, run.weights) == 0
    assert (again.result.metrics, again.result.spec) == (run.result.metrics, run.result.spec)


@pytest.mark.parametrize("task", DATA)
def test_a_search_keeps_the_trial_that_is_best_in_the_metrics_own_direction(tiny_model, tmp_path, task):
    spec = {
        "train.max_steps": 2,
        "train.eval_every": 2,
        "train.max_length": 20,
        "train.fit_head_first": False,
    }
    spec |= {"automl.algorithm": "random"}
    spec |= {
        "automl.space.train.learning_rate": "0.01..0.05",
        "automl.metric": "cer" if task == SPEECH else None,
    }
    model = tiny_model(runs.FAMILIES.get(task, "bert"))
    result = tunery.automl(
        DATA[task], model, out=tmp_path / "out", trials=2, eval=records(task, 18, 1)[14:], spec=spec
    )
    scores = [trial.metrics[result.metric] for trial in result.trials]
    assert scores[result.best_trial - 1] == (min if lower_is_better(result.metric) else max)(scores)
    assert lower_is_better(result.metric) == (task in (NUMBERS, SPEECH)) and len(scores) == 2


@pytest.mark.parametrize("task", ENCODERS)
def test_an_encoder_is_pruned_retrained_and_exported_with_its_own_thresholds(trained, tmp_path, task):
    whole, data = trained(task), DATA[task]
    pruned = tunery.prune(whole.folder, data, out=tmp_path / "pruned", spec={"prune.layers": 1})
    assert pruned.metrics_before == pytest.approx(whole.result.metrics) and pruned.after.layers == 1
    small = tunery.retrain(pruned.model, data, out=tmp_path / "small", spec=runs.QUICK)
    assert small.teacher_metrics == pytest.approx(whole.result.metrics)
    exported = tunery.export(small.model, format="onnx", eval=data, out=tmp_path / "onnx")
    assert exported.metrics == pytest.approx(small.metrics, abs=1e-4) and exported.drop < 0.01
    found, expected = (tunery.predict(model, data[:5]) for model in (exported.model, small.model))
    assert found.predictions == list(map(close_to, expected.predictions))
    assert found.spec.get("multi_label") == small.spec.get("multi_label")


@pytest.mark.parametrize("task", ENCODERS)
def test_a_student_that_is_its_teacher_has_nothing_to_learn(trained, tmp_path, task):
    spec = runs.QUICK | {"distil.weight": 1, "train.dropout": 0, "train.max_steps": 1}
    events, model = [], trained(task).folder
    tunery.retrain(
        model, DATA[task], teacher=model, out=tmp_path / "out", spec=spec, callbacks=[events.append]
    )
    assert next(event.gradient_norm for event in events if event.kind == "step") < 1e-4


@pytest.mark.parametrize("task", SEQ2SEQ)
def test_an_adapter_is_merged_behind_the_gate(train, tmp_path, task):
    adapter = train(task, SPEC | {"method": "lora", "train.max_steps": 2}, DATA[task])
    exported = tunery.export(adapter.folder, format="hf", eval=DATA[task], out=tmp_path / "merged")
    assert exported.metrics == pytest.approx(adapter.result.metrics, rel=1e-4) and exported.difference < 1e-4


@pytest.mark.parametrize("task", SEQ2SEQ)
def test_an_action_that_does_not_apply_says_so_before_it_starts(trained, tmp_path, task):
    model, events = trained(task).folder, []
    attempts = {
        name: (model, DATA[task]) if name in ("prune", "retrain", "optimize") else (DATA[task],)
        for name in TASKS[task].lacks
    }
    for name, given in attempts.items():
        with pytest.raises(tunery.InputError, match=f"does not apply to {task}"):
            getattr(tunery, name)(
                *given, out=tmp_path / ("out" if given[1:] else "out.jsonl"), callbacks=[events.append]
            )
    for format in ("onnx", "gguf", "triton"):
        with pytest.raises(tunery.InputError, match=f"--format {format} does not apply to {task}. Use hf"):
            tunery.export(model, format=format, out=tmp_path / "out", callbacks=[events.append])
    assert attempts and "Loading the model" not in str(events) and not list(tmp_path.rglob("*.*"))
