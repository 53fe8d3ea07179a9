import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval.metrics import f1_score
from seqeval.metrics.sequence_labeling import get_entities
from transformers import AutoModelForTokenClassification, AutoTokenizer

import tunery
from tests.runs import prepared
from tests.toy_data import TOKENS, records
from tunery.tasks.token_classification.entities import entities_in


@settings(derandomize=True, database=None)
@given(st.lists(st.sampled_from(["O", "B-a", "I-a", "B-b-c", "I-b-c", "E-a", "S-a"]), max_size=8))
def test_entities_are_those_of_seqeval(tags):
    assert [(label, start, end - 1) for label, start, end in entities_in(tags)] == get_entities(tags)


def test_the_score_is_seqevals_and_plain_transformers_agrees(train):
    folder = train(TOKENS, {"train.max_steps": 100, "train.dropout": 0}).folder
    rows = records(TOKENS, 40, seed=1, kinds=("animal", "fruit", "tool"))
    predictions = tunery.predict(folder, rows).predictions
    found = [prediction["tags"] for prediction in predictions]
    score = tunery.evaluate(folder, rows).metrics["f1"]
    assert 0.3 < score == pytest.approx(f1_score([row["tags"] for row in rows], found))

    model, tokenizer = (
        AutoModelForTokenClassification.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    for row, prediction in zip(rows, predictions, strict=True):
        with torch.no_grad():
            logits = model(**tokenizer(row["tokens"], is_split_into_words=True, return_tensors="pt")).logits
        assert prediction["tags"] == [
            model.config.id2label[tag] for tag in logits[0, 1:-1].argmax(1).tolist()
        ]
        assert all(entity["text"] == row["tokens"][entity["start"]] for entity in prediction["entities"])


@pytest.mark.parametrize("max_length", [8, 17, 256])
@pytest.mark.parametrize("family", ["bert", "roberta", "llama"])
def test_tags_stay_on_their_words_however_they_split(tiny_model, family, max_length):
    words = [
        "\u200b",
        "cat",
        "xylophones",
        "\ufe0f",
        "red",
        "😀",
        "plum",
        "a.b",
        "New York",
        "dog",
        "\xad",
    ] * 3
    tags = [f"B-{word}" if word in ("cat", "red", "plum", "dog") else "O" for word in words]
    rows = [{"tokens": words, "tags": tags}]
    _, codec, encoded = prepared(tiny_model(family), rows, {"train.max_length": max_length})
    read = [token for example in encoded.examples for token in example.ids[example.read].tolist()]
    assert max(map(len, encoded.examples)) <= max_length
    assert len(read) == len(words)
    for token, tag in zip(read, tags, strict=True):
        assert tag == "O" or codec.model.tokenizer.decode([token]).strip() == tag[2:]
    perfect = [
        np.eye(len(codec.model.labels), dtype=np.float32)[example.targets] for example in encoded.examples
    ]
    assert codec.decode(encoded, perfect)[0]["tags"] == tags


def test_an_input_with_no_words_gets_no_tags(train):
    folder = train(TOKENS).folder
    assert [len(found["tags"]) for found in tunery.predict(folder, ["", "the cat"]).predictions] == [0, 2]
    assert tunery.predict(folder, text="").predictions == [{"tags": [], "entities": []}]
