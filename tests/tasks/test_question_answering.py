import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForQuestionAnswering, AutoTokenizer

import tunery
from tests.runs import prepared
from tests.toy_data import ANSWERS, records
from tunery.tasks.question_answering.matching import match


def question(context, answer):
    answers = [{"text": answer, "start": context.index(answer)}] if answer else []
    return {"id": "q", "question": "which one", "context": context, "answers": answers}


def perfect_outputs(encoded):
    return [10 * example.targets.astype(np.float32) for example in encoded.examples]


@pytest.mark.parametrize(
    ("predicted", "answer", "expected"),
    [
        ("The  Cat,", "a cat", (1, 1)),
        ("1,000", "1000", (1, 1)),
        ("red cat cat", "cat dog", (0, 0.4)),
        ("cat red", "red cat", (0, 1)),
        ("theatre", "atre", (0, 0)),
        ("well-known", "well known", (0, 0)),
        ("“cat”", "cat", (0, 0)),
        ("", "cat", (0, 0)),
    ],
)
def test_exact_match_and_f1_follow_the_official_rules(predicted, answer, expected):
    assert match(predicted, [answer]) == pytest.approx(expected)


def test_the_best_of_several_answers_counts():
    assert match("red cat", ["dog", "the red cat!", "cat"]) == (1, 1)
    assert (match("", []), match("cat", [])) == ((1, 1), (0, 0))


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(
    ("context", "answer"),
    [
        ("the old one " * 30 + "Red  Cat" + " was here" * 30, "Red  Cat"),
        ("here " * 50 + "plum", "plum"),
        ("\ufeff大阪是大阪東京是首都", "東京"),
        ("Cafe\u0301 \U0001f600 (horse).", "horse"),
    ],
)
def test_spans_map_back_to_the_original_characters(tiny_model, family, context, answer):
    spec = {"train.max_length": 40, "qa.stride": 12}
    _, codec, encoded = prepared(tiny_model(family), [question(context, answer)], spec)
    assert max(map(len, encoded.examples)) <= 40
    (prediction,) = codec.decode(encoded, perfect_outputs(encoded))
    assert (prediction["answer"], prediction["start"]) == (answer, context.index(answer))


def test_windows_overlap_by_the_stride_and_cover_the_context(tiny_model):
    row = question("the old cat was here " * 150, "cat")
    _, _, encoded = prepared(tiny_model("bert"), [row])
    context = AutoTokenizer.from_pretrained(tiny_model("bert"))(row["context"]).input_ids[1:-1]
    room = 384 - 5
    expected = [context[start : start + room] for start in (0, room - 128, 2 * (room - 128))]
    assert [window.ids[4:-1].tolist() for window in encoded.examples] == expected
    assert [window.targets.argmax(0).tolist() for window in encoded.examples] == [[6, 6], [0, 0], [0, 0]]


def test_an_answer_that_no_window_holds_is_reported(tiny_model):
    rows = [question("the cat", "cat"), question("one " + "red " * 40 + "here", "red " * 39 + "red")]
    _, _, encoded = prepared(tiny_model("bert"), rows, {"train.max_length": 24})
    assert "in 1 row" in encoded.warnings[0]
    assert "no window holds the whole answer" in encoded.warnings[0]


def test_unanswerable_questions_are_learnt_and_the_model_remembers_that_it_may_abstain(train):
    blanks = [question("the old one " * (number % 4 + 1), None) for number in range(24)]
    run = train(ANSWERS, {"train.max_steps": 60, "eval.holdout": 0}, records(ANSWERS) + blanks)
    assert tunery.evaluate(run.folder, records(ANSWERS, seed=1) + blanks).metrics["exact_match"] > 0.9
    unlabelled = [
        {"question": "which one", "context": "the old one"},
        {"question": "which one", "context": ""},
    ]
    assert [found["answer"] for found in tunery.predict(run.folder, unlabelled).predictions] == ["", ""]
    assert tunery.predict(run.folder, unlabelled[:1], spec={"qa.unanswerable": False}).predictions[0][
        "answer"
    ]


def test_the_loss_is_that_of_transformers_for_a_window_alone(tiny_model):
    objective, _, encoded = prepared(tiny_model("bert"), records(ANSWERS, 1))
    (window,) = encoded.examples
    start, end = torch.from_numpy(window.targets.argmax(0))[:, None]
    output = objective.network.eval()(
        torch.from_numpy(window.ids)[None], start_positions=start, end_positions=end
    )
    logits = torch.stack([output.start_logits[0], output.end_logits[0]], dim=1)
    assert objective.loss(logits, [window]).item() == pytest.approx(output.loss.item())


def test_a_llama_keeps_its_pretrained_body_under_this_head(train, tiny_model):
    run = train(ANSWERS, {"train.learning_rate": 1e-12}, model=tiny_model("llama"))
    saved, source = (
        AutoModelForQuestionAnswering.from_pretrained(run.folder),
        AutoModel.from_pretrained(tiny_model("llama")),
    )
    assert torch.allclose(saved.base_model.layers[0].mlp.up_proj.weight, source.layers[0].mlp.up_proj.weight)
    with pytest.raises(tunery.InputError, match="method=full"):
        train(ANSWERS, {"method": "lora"}, model=tiny_model("llama"))


def test_long_answers_raise_the_limit_and_answers_out_of_reach_are_counted(tiny_model):
    rows = [question("one " + "red " * 40 + "here", "red " * 39 + "red"), question("the cat", None)]
    _, codec, encoded = prepared(tiny_model("bert"), rows)
    assert codec.score(encoded, perfect_outputs(encoded)).metrics["exact_match"] == 1
    assert encoded.warnings == []
    _, _, encoded = prepared(tiny_model("bert"), rows, {"qa.max_answer_length": 30, "qa.unanswerable": False})
    assert ["max_answer_length" in warning for warning in encoded.warnings] == [True, False]
