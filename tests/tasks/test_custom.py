"""Tasks from installed packages."""

import csv
import random
import runpy

import pytest
import transformers

import tunery
from tests import runs
from tests.serving.running import Served
from tests.tasks.example_package import EXAMPLE, record_installed, use_here
from tests.toy_data import NUMBERS, TEXT, records


@pytest.fixture
def installed(tmp_path, monkeypatch):
    use_here(monkeypatch, record_installed(tmp_path / "site"))


@pytest.fixture
def own_task(tmp_path, monkeypatch, request):
    def install(body, head="class Own(tunery.CustomTask):"):
        name = f"own_{abs(hash(request.node.name))}"
        folders = record_installed(tmp_path / "site", {"own": f"{name}:Own"})
        (tmp_path / f"site/{name}.py").write_text("\n    ".join([f"import tunery\n{head}", *body]))
        use_here(monkeypatch, folders)

    return install


def noisy(count, seed):
    generator = random.Random(seed)
    return [
        row | {"value": 500 + row["value"] + generator.uniform(-9, 9)}
        for row in records(NUMBERS, count, seed)
    ]


def test_the_example_is_short_and_every_action_picks_it_up(installed, train, tiny_model, tmp_path):
    assert (
        sum(len((EXAMPLE / name).read_text().splitlines()) for name in ("value_range.py", "pyproject.toml"))
        < 100
    )
    assert "value-range" in tunery.spec("train")["schema"]["properties"]["task"]["enum"]
    data, test = noisy(300, 0), noisy(100, 1)
    run = train(data=data, spec={"task": "value-range", "train.max_steps": 40, "train.batch_size": 16})
    assert run.result.metrics["pinball"] == min(one["pinball"] for one in run.of("evaluation", "metrics"))
    metrics, found = (
        tunery.evaluate(run.folder, test).metrics,
        tunery.predict(run.folder, test[:3]).predictions,
    )
    assert list(metrics)[:3] == ["pinball", "coverage", "rmse"] and 0.6 < metrics["coverage"] < 0.95
    assert all(480 < one["low"] < one["value"] < one["high"] < 540 for one in found)

    pruned = tunery.prune(run.folder, data, out=tmp_path / "pruned", spec={"prune.layers": 1})
    retrained = tunery.retrain(pruned.model, data, out=tmp_path / "retrained", spec=runs.QUICK)
    assert retrained.task == "value-range" and retrained.teacher_metrics == pytest.approx(run.result.metrics)
    tunery.export(run.folder, format="onnx", eval=test, out=tmp_path / "onnx")
    with Served(tmp_path / "onnx") as served:
        assert served.predict("onnx", *test[:3]) == [pytest.approx(one, abs=1e-2) for one in found]
    with pytest.raises(tunery.InputError, match="--format triton does not apply to value-range"):
        tunery.export(run.folder, format="triton", out=tmp_path / "triton")
    spec = {
        "task": "value-range",
        "train.max_steps": 2,
        "train.fit_head_first": False,
        "automl.algorithm": "random",
    }
    search = tunery.automl(data[:60], tiny_model("bert"), out=tmp_path / "search", trials=2, spec=spec)
    assert search.trials[search.best_trial - 1].metrics["pinball"] == min(
        t.metrics["pinball"] for t in search.trials
    )


def test_the_ported_script_trains_the_same_weights(installed, tiny_model, tmp_path):
    """One batch holds all the rows and there is no dropout, so no draw of either comes into it."""
    base, start = (
        tiny_model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0),
        tmp_path / "start",
    )
    labels = dict(enumerate(("animal", "colour", "fruit")))
    transformers.AutoModelForSequenceClassification.from_pretrained(base, id2label=labels).save_pretrained(
        start
    )
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(start)
    files = [tmp_path / "train.csv", tmp_path / "test.csv"]
    for seed, path in enumerate(files):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(
                [("text", "label"), *(row.values() for row in records(TEXT, 32, seed))]
            )
    theirs = runpy.run_path(str(EXAMPLE / "trainer_script.py"))["main"](
        *map(str, (*files, start, tmp_path / "theirs"))
    )
    ours = tunery.train(files[0], start, eval=files[1], out=tmp_path / "ours", spec=EXAMPLE / "focal.yaml")
    # The gradient of a key's bias is only rounding, which Adam makes into whole steps.
    before, found, expected = (
        {name: weight for name, weight in runs.weights_in(folder).items() if not name.endswith("key.bias")}
        for folder in (start, ours.model, tmp_path / "theirs")
    )
    assert runs.largest_difference(found, expected) < 2e-6 < 5e-5 < runs.largest_difference(found, before)
    assert ours.metrics["balanced_accuracy"] == pytest.approx(theirs["eval_balanced_accuracy"])


LOSS = "def loss(self, outputs, targets): return outputs.square().sum(1)"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (["import not_there"], "importing it failed .ModuleNotFoundError"),
        (["like = 'chat'", LOSS], "`like` must be one of text-classification"),
        (["pass"], "it has no `loss`"),
        (["metrics = 'hits'", LOSS], "must be lists of names"),
        (
            ["metrics = ['mae']", LOSS],
            "its mae is better in the other direction than that of text-regression",
        ),
        (["outputs = ['low']", LOSS], "leave `outputs` out"),
        (
            ["def loss(self, outputs, targets): return outputs.sum()"],
            r"gave \[\] for \d+ examples.*reduction='none'",
        ),
        (
            ["metrics = ['hits']", LOSS],
            "The score of own gave {}. It must give a finite number for each of hits",
        ),
        (["def predict(self, *_): return {'a': {1}}", LOSS], "The predict of own gave"),
    ],
)
def test_a_faulty_task_says_what_is_wrong_and_harms_no_other(own_task, train, body, problem):
    own_task(body)
    assert TEXT in tunery.spec("train")["schema"]["properties"]["task"]["enum"]
    with pytest.raises(tunery.InputError, match=problem):
        train(spec={"task": "own"})


def test_a_model_whose_package_is_gone_says_so(train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        use_here(patch, record_installed(tmp_path / "site"))
        folder = train(spec={"task": "focal-classification", "train.fit_head_first": False}).folder
    with pytest.raises(tunery.InputError, match="Install the package that has that task"):
        tunery.predict(folder, text="the cat")
