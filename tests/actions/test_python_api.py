import json
import random

import datasets
import pandas as pd
import pytest

import tunery
from tests.runs import largest_difference, write_jsonl
from tests.toy_data import CHAT, TASKS, TEXT, records
from tunery.data.identity import row_key


def test_a_file_a_list_a_dataframe_and_a_dataset_give_the_same_model(train, tmp_path):
    rows = records(TEXT)
    with_class_ids = datasets.Dataset.from_list(rows).class_encode_column("label")
    sources = (write_jsonl(tmp_path / "rows.jsonl", rows), pd.DataFrame(rows), with_class_ids)
    expected = train(data=rows).weights
    assert [largest_difference(train(data=source).weights, expected) for source in sources] == [0, 0, 0]


@pytest.mark.parametrize("task", TASKS)
def test_evaluating_on_the_training_data_scores_only_the_held_out_rows(train, task):
    run, rows = train(task), records(task)
    random.Random(0).shuffle(rows)
    result = tunery.evaluate(run.folder, rows)
    assert result.examples == run.result.eval_examples < 10
    assert result.metrics == pytest.approx(run.result.metrics, rel=1e-4)
    assert f"only the other {result.examples} are scored" in result.warnings[0]


def test_other_data_is_scored_whole_and_its_overlap_is_counted(train):
    folder = train(TEXT, {"eval.holdout": 0}).folder
    result = tunery.evaluate(folder, records(TEXT, 3) + records(TEXT, 20, seed=1))
    assert result.examples == 23
    assert "trained on 3 of the 23 rows" in result.warnings[0]


def test_further_training_never_scores_on_rows_that_the_parent_saw(train):
    first = train()
    second = train(TEXT, {"seed": 7}, model=first.folder)
    held = [set(json.loads((run.folder / "tunery.json").read_text())["held_out"]) for run in (first, second)]
    assert set() < held[1] <= held[0] < {f"{row_key(TEXT, row):016x}" for row in records(TEXT)}


def test_the_users_metric_sees_records_and_predictions(train):
    def right(rows, predictions):
        return sum(
            row["label"] == found["label"] for row, found in zip(rows, predictions, strict=True)
        ) / len(rows)

    result = train(metric=right).result
    assert result.metrics["right"] == result.metrics["accuracy"]
    assert result.spec["train"]["best_metric"] == "right"
    with pytest.raises(tunery.InputError, match="must return a finite number"):
        train(metric=lambda rows, predictions: "good")


def test_the_users_metric_for_chat_sees_generated_replies(train, tiny_model):
    def lengths(rows, predictions):
        return {"replies": sum(isinstance(found["text"], str) for found in predictions)}

    model = tiny_model("llama", max_position_embeddings=70)
    result = train(
        CHAT, {"train.best_metric": "loss", "train.eval_every": 4}, model=model, metric=lengths
    ).result
    assert result.metrics["replies"] == result.eval_examples
    assert result.spec["train"]["lower_is_better"]


def test_the_model_card_keeps_labels_as_text(train):
    labels = ["<script>alert(1)</script>", "[a](b)\n# c"]
    run = train(data=[row | {"label": labels[number % 2]} for number, row in enumerate(records(TEXT))])
    card = (run.folder / "README.md").read_text()
    assert "- 0: &lt;script&gt;alert(1)&lt;/script&gt;\n- 1: \\[a\\](b) # c\n" in card
    assert f"{run.result.metrics['accuracy']:.4f}" in card


def test_the_public_names_stay():
    assert set(tunery.__all__) == {
        *(
            "prune",
            "retrain",
            "export",
            "optimize",
            "PruneResult",
            "ExportResult",
            "OptimizeResult",
            "GateFailed",
        ),
        *("train", "evaluate", "predict", "plan", "inspect", "convert", "split", "spec"),
        *("curate", "CurateResult", "augment", "AugmentResult", "annotate", "AnnotateResult"),
        "CustomTask",
        *("TrainResult", "EvaluateResult", "PredictResult", "PlanResult", "InspectResult", "WriteResult"),
        *("Event", "TuneryError", "InputError", "Interrupted", "StopTraining"),
        *("Client", "RequestError"),
        *("automl", "AutomlResult"),
        *("run_workflow", "validate_workflow"),
    }


def test_a_model_remembers_its_columns_and_its_length(train):
    rows = [
        {"text": f"raw {n}", "clean": row["text"], "label": row["label"]}
        for n, row in enumerate(records(TEXT))
    ]
    first = train(TEXT, {"data.columns.text": "clean", "train.max_length": 390}, rows)
    result = tunery.evaluate(first.folder, rows, spec={"data.columns.label": "label"})
    assert result.metrics == pytest.approx(first.result.metrics, rel=1e-4)
    further = train(data=rows, model=first.folder).result.spec
    assert (further["data"]["columns"], further["train"]["max_length"]) == ({"text": "clean"}, 390)
    assert json.loads((first.folder / "tokenizer_config.json").read_text())["model_max_length"] == 390


def test_a_model_of_pairs_warns_about_single_texts(train):
    pairs = [row | {"text_pair": "the one"} for row in records(TEXT)]
    folder = train(data=pairs).folder
    assert tunery.predict(folder, pairs).warnings == []
    assert "trained on pairs of texts" in tunery.predict(folder, text="cat").warnings[0]


def test_a_model_that_got_worse_is_reported(train):
    for rate, worse in ((3e-3, False), (3, True)):
        warnings = train(CHAT, {"method": "full", "train.learning_rate": rate}).result.warnings
        assert any("made the model worse" in warning for warning in warnings) == worse


def test_evaluation_data_with_only_other_labels_is_refused(train):
    with pytest.raises(tunery.InputError, match="Spell them the same way"):
        train(eval=records(TEXT, kinds=("tool",)))


@pytest.mark.parametrize("text", [5, pd.DataFrame({"text": ["cat"]}), [1]])
def test_text_must_be_text(text):
    with pytest.raises(tunery.InputError, match="text must be a string"):
        tunery.predict("minilm", text=text)
