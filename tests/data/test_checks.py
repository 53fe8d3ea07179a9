import pytest

from tunery.data import checks
from tunery.data.checks import require_learnable, warnings_about
from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError


def labelled(labels, prefix="train"):
    return read_dataset([(f"{prefix} {i}", label) for i, label in enumerate(labels)])


def test_labels_match_by_name_in_any_order():
    assert warnings_about(labelled("aabb"), labelled("ba", "held")) == []


@pytest.mark.parametrize(
    ("train", "held", "message"),
    [
        ("aabb", "a", "no example of these labels, so they go unscored: 'b'"),
        ("aabb", "abc", "labels that the training data lacks: 'c'"),
        ("aab", "ab", "only one training example, too few to learn from: 'b'"),
        ("a" * 100 + "b" * 5, "ab", "'a' has 100 rows and 'b' has 5"),
        (["top up", "Top_up "] * 2, None, "nearly the same, but count as different: 'Top_up ' and 'top up'"),
        (["positive"] * 16 + ["postive"] * 2 + ["x"] * 2, None, "different: 'positive' and 'postive'"),
        ("a" * 12 + "b" * 12 + "ccc", None, "Rare labels, with fewer than 5 examples each: 'c'"),
        (["1", "1.0", "-1", "10"] * 2, None, "different: '1' and '1.0'. Spell"),
    ],
)
def test_warnings_about_labels(train, held, message):
    [warning] = warnings_about(labelled(train), held and labelled(held, "held"))
    assert message in warning


def test_overlap_is_counted():
    held = read_dataset([("new", "a"), ("TRAIN 0", "a"), ("train  2", "b")])
    [warning] = warnings_about(labelled("aabb"), held)
    assert "2 of the 3 evaluation rows (the first is the data, row 2)" in warning


def test_the_same_text_with_different_labels():
    [warning] = warnings_about(read_dataset([("x", "a"), ("y", "a"), ("X", "b"), ("z", "b")]), None)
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
        require_learnable(read_dataset([row]))


def test_a_model_with_labels_can_go_on_with_one():
    assert require_learnable(labelled("aa"), has_labels_already=True) is None


@pytest.mark.parametrize("at_once", [2, 1000])
def test_duplicates_and_conflicts_are_counted_however_many_rows_are_sorted_at_once(monkeypatch, at_once):
    monkeypatch.setattr(checks, "_ROWS_SORTED_AT_ONCE", at_once)
    rows = [
        *zip("pqrstu", "ababab", strict=True),
        ("r", "a"),
        ("R ", "a"),
        ("p", "a"),
        ("s", "a"),
        ("q", "a"),
    ]
    duplicates, conflicts = warnings_about(read_dataset(rows), None)
    assert "3 duplicate rows (the first: row 7 repeats row 3)" in duplicates
    assert "for 2 texts (the first: 'b' at row 4, 'a' at row 10)" in conflicts


def test_a_prompt_may_have_several_replies_but_a_sentence_not_several_taggings():
    assert warnings_about(read_dataset([{"prompt": "Hi", "response": reply} for reply in "ab"]), None) == []
    tagged = read_dataset([(["Ada"], ["B-X"]), (["Ada"], ["O"]), (["Bo"], ["B-X"])])
    assert "different tags to the same sentence" in warnings_about(tagged, None)[0]


def test_other_questions_on_a_training_context_are_a_leak_too():
    train, held = (
        read_dataset([{"question": asked, "context": "Ada wrote", "answer": "Ada"}]) for asked in "ab"
    )
    assert "other questions on the contexts of 1 evaluation row" in warnings_about(train, held)[0]
