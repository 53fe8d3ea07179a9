from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunery.data.identity import fingerprint, row_key
from tunery.data.reading import read_dataset
from tunery.data.splitting import hold_out


def keys(data):
    return {row_key(data.task, record) for record in data.records}


def chat(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


@pytest.mark.parametrize(
    ("task", "record", "key"),
    [
        ("text-classification", {"text": "Où est ma carte?", "label": "a"}, "ff13cb5b5af20e1f"),
        ("text-classification", {"text": "a", "text_pair": "b"}, "7e18f737311b2dc3"),
        ("token-classification", {"tokens": ["Ada", "wrote"]}, "3829985d4565cb9e"),
        ("question-answering", {"question": "Who?", "context": "Ada wrote."}, "dba1599a5f2cde9e"),
        ("chat", chat(("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello")), "108351044579fe00"),
    ],
)
def test_keys_stored_in_model_folders_stay_valid(task, record, key):
    assert row_key(task, record) == int(key, 16)


def test_keys_depend_on_the_input_alone():
    task = "text-classification"
    assert row_key(task, {"text": "My card?", "label": "a"}) == row_key(task, {"text": " my  CARD ?"})
    assert row_key(task, {"text": "a", "text_pair": "b"}) != row_key(task, {"text": "ab", "text_pair": ""})
    assert row_key("chat", chat(("user", "Hi"))) == row_key("chat", chat(("user", "hi"), ("assistant", "Yo")))


def test_a_shared_greeting_does_not_make_conversations_equal():
    assert len({row_key("chat", chat(("assistant", "Hello"), ("user", text))) for text in "ab"}) == 2
    opening = [("user", "Hi"), ("assistant", "Hello")]
    assert len({row_key("chat", chat(*opening, ("user", text))) for text in "ab"}) == 2


def test_the_fingerprint_is_exact():
    variants = [[("a", "x"), ("b", "y")], [("A", "x"), ("b", "y")], [("b", "y"), ("a", "x")]]
    assert len({fingerprint(read_dataset(rows).records) for rows in variants * 2}) == 3


def test_each_class_gives_its_share():
    data = read_dataset([(f"text {i}", "common" if i < 80 else "rare") for i in range(100)])
    held = hold_out(data, 0.1, seed=1)[1]
    assert Counter(record["label"] for record in held.records) == {"common": 8, "rare": 2}
    assert held.places == hold_out(data, 0.1, seed=1)[1].places != hold_out(data, 0.1, seed=2)[1].places


def test_many_small_classes_still_fill_the_held_part():
    data = read_dataset([(f"text {i}", i // 3) for i in range(150)])
    assert len(hold_out(data, 0.1, seed=0)[1].records) == 15


def test_questions_on_one_context_stay_together():
    data = read_dataset([{"question": f"q{i}", "context": f"c{i % 10}", "answer": "c"} for i in range(50)])
    held = hold_out(data, 0.2, seed=0)[1]
    assert list(Counter(record["context"] for record in held.records).values()) == [5, 5]


@pytest.mark.parametrize(("labels", "fraction", "held"), [("ab", 0.5, 0), ("aabb", 0, 0), ("aab", 0.01, 1)])
def test_tiny_data(labels, fraction, held):
    data = read_dataset([(f"text {i}", label) for i, label in enumerate(labels)])
    assert len(hold_out(data, fraction, seed=0)[1].records) == held


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.text("abAB", min_size=1, max_size=3), st.sampled_from("xyz")), min_size=1, max_size=40
    ),
    st.floats(0, 0.99),
    st.integers(0, 9),
)
def test_a_split_never_leaks_or_loses(rows, fraction, seed):
    data = read_dataset(rows)
    trained = set(sorted(keys(data))[:seed])
    train, held = hold_out(data, fraction, seed, trained=np.array(list(trained), np.uint64))
    assert keys(held).isdisjoint(keys(train) | trained)
    assert {record["label"] for record in train.records} == {label for _, label in rows}
    assert train.places == [place for place in data.places if place not in held.places]
    assert held.places == [place for place in data.places if place not in train.places]


@pytest.mark.parametrize("seed", range(8))
def test_a_rare_type_of_entity_stays_in_training(seed):
    kinds = ["RARE", *["FEW"] * 4, *["USUAL"] * 35]
    data = read_dataset([([f"word{n}", "x"], [f"B-{kind}", "B-USUAL"]) for n, kind in enumerate(kinds)])
    train, held = hold_out(data, 0.5, seed)
    assert (train.labels["RARE"], train.labels["FEW"], held.labels["FEW"]) == (1, 2, 2)
