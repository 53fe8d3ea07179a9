import pytest

from tunery.data.checks import check_training_data
from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError


def labelled(labels, prefix="train"):
    return read_dataset([(f"{prefix} {i}", label) for i, label in enumerate(labels)])


def test_labels_match_by_name_in_any_order():
    assert check_training_data(labelled("aabb"), labelled("ba", "held")) == []


@pytest.mark.parametrize(
    ("train", "held", "message"),
    [
        ("aabb", "a", "no example of these labels, so they go unscored: 'b'"),
        ("aabb", "abc", "labels that the training data lacks: 'c'"),
        ("aab", "ab", "only one training example, too few to learn from: 'b'"),
        ("a" * 40 + "bb", "ab", "'a' has 40 rows and 'b' has 2"),
        (["top up", "Top_up "] * 2, None, "nearly the same, but count as different: 'Top_up ' and 'top up'"),
        (["1", "1.0", "-1", "10"] * 2, None, "different: '1' and '1.0'. Spell"),
    ],
)
def test_warnings_about_labels(train, held, message):
    [warning] = check_training_data(labelled(train), held and labelled(held, "held"))
    assert message in warning


def test_overlap_is_counted():
    held = read_dataset([("new", "a"), ("TRAIN 0", "a"), ("train  2", "b")])
    [warning] = check_training_data(labelled("aabb"), held)
    assert "2 of the 3 evaluation rows (the first is the data, row 2)" in warning


def test_the_same_text_with_different_labels():
    [warning] = check_training_data(read_dataset([("x", "a"), ("y", "a"), ("X", "b"), ("z", "b")]), None)
    assert "'a' at row 1, 'b' at row 3" in warning


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "x", "label": "a"}, "only one label, 'a'"),
        ({"tokens": ["x"], "tags": ["O"]}, "marks no entity"),
        ({"question": "x", "context": "y", "answers": []}, "No question .* has an answer"),
    ],
)
def test_pointless_training_is_refused(row, message):
    with pytest.raises(InputError, match=message):
        check_training_data(read_dataset([row]), None)


def test_a_model_with_labels_can_go_on_with_one():
    assert check_training_data(labelled("aa"), None, require_two_labels=False) == []
