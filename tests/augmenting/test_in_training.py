"""Texts vary each time that a step takes them."""

import numpy as np
import pytest

import tunery
from tests import runs
from tests.toy_data import ANSWERS, CHAT, FILLER, TEXT, TOKENS, records
from tunery.actions.train.varying_text import TextVariation
from tunery.data.reading import read_dataset
from tunery.specs.augmenting import AugmentOptions

PLAIN = {"eval.holdout": 0, "train.fit_head_first": False, "train.max_length": 64}
TYPOS = {"augment.transforms": "typos"}


def variation(model, rows, transforms, spec=None):
    _, codec, encoded = runs.prepared(model, rows, PLAIN | (spec or {}))
    data = read_dataset(rows, task=codec.spec.task)
    vary = TextVariation(data, codec, encoded.examples, AugmentOptions(transforms=transforms))
    return vary, list(encoded.examples), codec.model


@pytest.mark.parametrize(
    ("task", "name"), [(TEXT, "typos"), (TOKENS, "entity-swap"), ("masked-language-modeling", "typos")]
)
def test_it_changes_the_weights_but_not_the_steps(train, task, name):
    data = records(TOKENS if task == TOKENS else TEXT)
    plain, varied = (
        train(task, PLAIN | {"task": task} | more, data) for more in ({}, {"augment.transforms": name})
    )
    assert runs.largest_difference(plain.weights, varied.weights) > 1e-5
    assert plain.of("step", "examples") == varied.of("step", "examples")


def test_a_resumed_run_has_the_weights_of_an_unbroken_one(train, tmp_path):
    spec = PLAIN | {"augment.transforms": "typos,entity-swap", "train.checkpoint_every": 1}

    def crash(event):
        if event.kind == "step" and event.step == 3:
            raise OSError("the power went")

    with pytest.raises(OSError, match="power"):
        train(TOKENS, spec, out=tmp_path / "broken", callbacks=[crash])
    resumed = train(TOKENS, spec, out=tmp_path / "broken")
    assert resumed.of("step", "step") == [3, 4]
    assert runs.largest_difference(resumed.weights, train(TOKENS, spec).weights) == 0


def test_each_sight_is_fresh_and_the_reply_stays(tiny_model):
    vary, examples, _ = variation(tiny_model("llama"), records(CHAT, 8), ["typos"])
    sights = [vary(examples, np.random.default_rng(step)) for step in range(6)]
    assert len({tuple(tuple(one.ids) for one in sight) for sight in [examples, *sights]}) == 7
    for sight in sights:
        assert [(one.record, one.targets.tolist()) for one in sight] == [
            (one.record, one.targets.tolist()) for one in examples
        ]


def test_windows_of_a_long_context_still_point_at_the_answer(tiny_model):
    rows = records(ANSWERS, 12)
    vary, examples, model = variation(tiny_model("bert"), rows, ["typos"], {"train.max_length": 12})
    assert len(examples) > len(rows)
    answered = set()
    for step in range(10):
        for window in vary(examples, np.random.default_rng(step)):
            if first := int(window.targets[:, 0].argmax()):
                assert (
                    model.tokenizer.id_to_token(window.ids[first])
                    == rows[window.record]["answers"][0]["text"]
                )
                answered.add(window.record)
    assert answered == set(range(len(rows)))


def test_all_of_a_long_document_is_seen(tiny_model):
    rows = [{"text": " ".join(word for word in FILLER for _ in range(30))}]
    spec = {"task": "language-modeling", "train.max_length": 16}
    vary, examples, model = variation(tiny_model("llama"), rows, ["typos"], spec)
    varied = vary(examples, np.random.default_rng(0))
    assert set(FILLER) < set(" ".join(model.tokenizer.decode(one.ids.tolist()) for one in varied).split())
    assert len(varied) == len(examples)


@pytest.mark.parametrize(
    ("name", "said"),
    [("flip", "is for images"), ("entity-swap", "needs tagged words"), ("word-swap", "not during training")],
)
def test_a_transform_that_cannot_run_is_refused_before_the_model_loads(train, name, said):
    with pytest.raises(tunery.InputError, match=f"{name} .*{said}.*choose from: typos"):
        train(TEXT, {"augment.transforms": name})


def test_a_teacher_rules_it_out(tiny_model, tmp_path):
    model = tiny_model("bert")
    with pytest.raises(tunery.InputError, match="teacher answers once"):
        tunery.retrain(model, records(TEXT), out=tmp_path / "out", spec=TYPOS | {"teacher": model})


def test_a_strength_without_its_transform_is_reported(train):
    warnings = train(TEXT, PLAIN | {"augment.words": 0.5, "train.max_steps": 1}).result.warnings
    assert any("augment.words has no effect" in warning for warning in warnings)
