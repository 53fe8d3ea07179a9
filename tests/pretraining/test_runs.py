"""Runs from nothing and from a model, and what can be done with their results."""

import math
from pathlib import Path

import pytest
import transformers

import tunery
from tests import runs
from tests.pretraining.corpora import BRIEF, CAUSAL, MASKED, documents, new, running_text
from tests.shrinking.conftest import llama_cpp  # noqa: F401
from tests.toy_data import CHAT, TEXT, records
from tunery.cli.summaries import show_training
from tunery.specs.errors import InputError

PROMPT, FEW = "the old one horse is", {"generate.max_new_tokens": 6}


@pytest.mark.parametrize("family", ["gpt2", "llama", "bert"])
def test_a_model_from_nothing_learns_and_shows_it(family, pretrained, capsys):
    result = pretrained(family)
    assert (result.task, result.spec["model"]) == (MASKED if family == "bert" else CAUSAL, None)
    assert (result.fast_path, result.warnings) == (True, [])
    assert result.metrics["loss"] < 0.6 * result.metrics_before["loss"]
    assert result.metrics["perplexity"] == pytest.approx(math.exp(result.metrics["loss"]))
    assert tunery.evaluate(result.model, documents(400)).metrics == pytest.approx(result.metrics)

    show_training(result)
    assert len(result.samples) == 3
    for shown in (capsys.readouterr().out, Path(result.model, "README.md").read_text()):
        assert f"new {family} model" in shown
        assert "perplexity" in shown
        assert all(sample.text.strip() and sample.text.strip() in shown for sample in result.samples)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_plain_transformers_writes_the_same(family, pretrained):
    folder = pretrained(family).model
    theirs = transformers.pipeline("text-generation", folder)(PROMPT, do_sample=False, max_new_tokens=6)
    assert tunery.predict(folder, [PROMPT], spec=FEW).predictions == [
        {"text": " animal", "finish_reason": "stop"}
    ]
    assert theirs[0]["generated_text"] == f"{PROMPT} animal"


def test_masks_are_filled_as_in_plain_transformers(pretrained):
    folder = pretrained("bert").model
    word = transformers.pipeline("fill-mask", folder)("The old one horse [MASK] animal")[0]["token_str"]
    long = "the old one horse is animal " * 12
    result = tunery.predict(folder, ["The old one horse <mask> animal", "no mask", f"{long}[MASK] x [MASK]!"])
    first, second, third = (one["text"] for one in result.predictions)
    assert (first, second) == (f"The old one horse {word} animal", "no mask")
    assert (third.startswith(long), third.endswith("!"), "MASK" in third) == (True, True, False)
    assert "there is no [MASK]" in result.warnings[0]


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_run_from_nothing_resumes_exactly(family, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text(running_text())
    spec = new(family) | {"train.max_steps": 6, "train.checkpoint_every": 2}

    def crash(event):
        if event.kind == "step" and event.step == 5:
            raise ZeroDivisionError

    whole = tunery.train(corpus, out=tmp_path / "whole", spec=spec)
    with pytest.raises(ZeroDivisionError):
        tunery.train(corpus, out=tmp_path / "broken", spec=spec, callbacks=[crash])
    events = []
    resumed = tunery.train(corpus, out=tmp_path / "broken", spec=spec, callbacks=[events.append])
    assert [event.step for event in events if event.kind == "step"] == [5, 6]
    assert runs.largest_difference(runs.weights_in(whole.model), runs.weights_in(resumed.model)) == 0
    assert resumed.samples == whole.samples
    with pytest.raises(InputError, match="holds another run"):
        tunery.train(corpus, out=tmp_path / "whole", spec=spec | {"architecture.layers": 2})


def test_a_bert_from_nothing_becomes_a_classifier(pretrained, train):
    spec = {"train.max_steps": 60, "train.batch_size": 16, "train.fit_head_first": False}
    result = train(TEXT, spec, records(TEXT, 200), pretrained("bert").model).result
    assert result.metrics["accuracy"] > 0.9


def test_the_column_of_the_corpus_does_not_hide_labels(tmp_path):
    data = [{"body": one["text"], "label": one["label"]} for one in records(TEXT)]
    tunery.train(data, task=MASKED, out=tmp_path / "m", spec=new("bert") | {"data.columns.text": "body"})
    assert tunery.plan(data, tmp_path / "m").task == TEXT


def test_a_decoder_from_nothing_learns_to_chat(pretrained, train):
    data = [{"messages": one["messages"][1:]} for one in records(CHAT, 60)]
    result = train(CHAT, {"train.max_steps": 20}, data, pretrained("llama").model).result
    assert result.spec["method"] == "full"
    assert result.metrics["loss"] < result.metrics_before["loss"] / 2


@pytest.mark.parametrize(("family", "task", "method"), [("llama", CAUSAL, "lora"), ("bert", MASKED, "full")])
def test_a_model_from_elsewhere_goes_on(family, task, method, tiny_model, tmp_path):
    spec = BRIEF | {"train.max_steps": 10, "train.learning_rate": 5e-3, "train.best_metric": "perplexity"}
    result = tunery.train(documents(), tiny_model(family), out=tmp_path / "m", spec=spec)
    assert (result.task, result.spec["method"], result.best_step) == (task, method, 10)
    assert result.metrics["loss"] < result.metrics_before["loss"]
    assert len(result.samples) == 3


def test_a_decoder_from_elsewhere_is_scored_on_a_corpus(tiny_model, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text(running_text(10))
    assert tunery.evaluate(tiny_model("gpt2"), corpus).task == CAUSAL
    with pytest.raises(InputError, match="reads only forwards"):
        tunery.train(corpus, tiny_model("gpt2"), task=MASKED, out=tmp_path / "m")
    with pytest.raises(InputError, match="trains all the weights"):
        tunery.train(corpus, tiny_model("bert"), spec={"method": "lora"}, out=tmp_path / "m")


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_onnx_answers_alike(family, pretrained, tmp_path):
    source = pretrained(family)
    result = tunery.export(source.model, out=tmp_path / "onnx", format="onnx", eval=documents(400))
    assert result.metrics == pytest.approx(source.metrics, abs=1e-3)
    asked = [PROMPT if family == "gpt2" else "the old one horse [MASK] animal"]
    assert tunery.predict(result.model, asked).predictions == tunery.predict(source.model, asked).predictions


@pytest.mark.usefixtures("llama_cpp")
def test_llama_cpp_writes_alike(pretrained, tmp_path):
    result = tunery.export(pretrained("llama").model, out=tmp_path / "gguf", format="gguf")
    assert result.runtime == "llama.cpp"
    assert tunery.predict(result.model, [PROMPT], spec=FEW).predictions[0]["text"] == " animal"


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_it_is_pruned_and_taught_again(family, pretrained, tmp_path):
    data = documents(400)
    pruned = tunery.prune(pretrained(family).model, data, out=tmp_path / "cut", spec={"prune.tokens": 512})
    assert pruned.after.parameters < pruned.before.parameters
    taught = tunery.retrain(pruned.model, data, out=tmp_path / "taught", spec=BRIEF)
    assert taught.teacher_metrics == pytest.approx(pretrained(family).metrics)


def test_a_search_goes_on_from_a_model(tiny_model, tmp_path):
    spec = {
        "device": "cpu",
        "train.max_steps": 2,
        "automl.metric": "perplexity",
        "automl.algorithm": "random",
    }
    result = tunery.automl(documents(60), tiny_model("bert"), out=tmp_path / "m", trials=2, spec=spec)
    assert (result.task, [trial.status for trial in result.trials].count("failed")) == (MASKED, 0)
    assert result.metrics["perplexity"] == pytest.approx(math.exp(result.metrics["loss"]))
