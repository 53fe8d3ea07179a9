"""Chat and labelled data, which the rules for a corpus must not gut."""

import pytest

import tunery
from tests.curation.texts import FRENCH, exchange, prose


def labelled(*pairs):
    return [{"text": text, "label": label} for text, label in pairs]


def test_short_foreign_and_odd_examples_all_stay(curate):
    rows = labelled(
        ("Hi", "a"), (FRENCH, "b"), ("!!! $$$ 123 456", "spam"), ("<p>One<br>two</p>", "a"), ("no " * 40, "b")
    )
    run = curate(rows)
    assert run.kept == rows
    assert run.result.spec["stages"] == ["unicode", "exact-duplicates", "near-duplicates", "masking"]
    assert curate(rows, {"quality.min_words": 2}).reasons == {"row 1": "too-short", "row 3": "few-letters"}
    assert curate(rows, {"stages": "html"}).texts[3] == "One\ntwo"
    assert curate(rows, {"stages": "html", "overlap.words": 5}).warns("overlap.words has no effect")


@pytest.mark.parametrize(
    ("policy", "kept"), [("keep", [0, 1, 3, 4, 5]), ("remove", [5]), ("majority", [1, 5])]
)
def test_one_text_with_several_labels(curate, policy, kept):
    rows = labelled(
        ("Lost it", "a"), ("Lost it", "b"), ("lost  IT", "b"), ("Tie", "a"), ("Tie", "b"), ("One", "a")
    )
    run = curate(rows, {"duplicates.conflicts": policy})
    assert run.kept == [rows[index] for index in kept]
    assert run.warns("5 rows have the same input") == (policy == "keep")


def test_a_near_copy_with_another_label_or_pair_is_no_copy(curate):
    text = prose(0)
    rows = labelled((text, "good"), (f"{text} Not.", "bad"), (f"{text} Yes.", "good"))
    assert curate(rows).kept == rows[:2]
    pairs = [
        {"text": text, "text_pair": other, "label": "a"} for other in ("It rains", "It snows", "It rains!")
    ]
    assert curate(pairs).kept == pairs[:2]


def test_examples_that_differ_in_a_sign_are_no_copies(curate):
    rows = [exchange(*pair) for pair in (("2+2?", "4"), ("2*2?", "4"), ("x?", "5"), ("x?", "-5"))]
    assert curate([*rows, exchange("2+2", "4.")]).kept == rows


def test_columns_that_are_not_written_are_named(curate):
    assert curate([{"id": 1, "text": "Hi", "label": "a"}]).warns("and not 'id'")
    assert curate([{"text": "Hi", "b": prose(0)}], {"data.columns.text": "b"}).warns("'text' is replaced")
    row = {"instruction": "Add", "input": "1, 2", "output": "3", "history": [["Hi", "Hello"]]}
    assert not curate([row]).result.warnings


def test_a_shared_prompt_or_context_makes_no_copies(curate):
    long = prose(0, 400)
    rows = [
        exchange("Who?", "Ann", long),
        exchange("Where?", "Here", long),
        exchange("Who?", "Bo", long),
        exchange("Who?", "Ann", "Be brief."),
        exchange(f"{long} Who?", "Ann"),
        exchange(f"{long} Where?", "Here"),
    ]
    run = curate([*rows, rows[0], exchange(f"{long} Who, pray?", "Ann.")])
    assert (run.kept, run.reasons) == (rows, {"row 7": "exact-duplicate", "row 8": "near-duplicate"})
    questions = [
        {"question": q, "context": f"{long} Zed", "answers": ["Zed"]} for q in ("Who?", "Which name?")
    ]
    assert len(curate(questions).kept) == 2
    replies = [(prose(1), "No"), ("No", prose(1)), (prose(1), "Never")]
    assert len(curate([{"prompt": long, "chosen": a, "rejected": b} for a, b in replies]).kept) == 3


def test_overlap_is_of_inputs_and_passages_and_not_of_a_template(curate):
    template, system = prose(0, 30), prose(1)
    held = [exchange(f"{template} {prose(seed, 5)}", "Yes", system) for seed in range(10, 20)]
    rows = [exchange(f"{template} Case {prose(seed, 5)}", "Yes", system) for seed in range(30, 35)]
    leak = exchange(held[4]["messages"][1]["content"].upper(), "Another reply")
    run = curate([*rows, leak], {"skip": "near-duplicates"}, eval=held)
    assert run.kept == rows and run.removed[0]["overlaps"] == "row 5"


def test_the_evaluation_data_can_be_a_split_or_have_no_labels(curate):
    train = labelled(("Where is my card?", "a"), ("Where is my card now?", "b"))
    parts = {"train": train, "test": labelled(("where is my card", "b"))}
    assert curate(parts).kept == train and curate(parts).warns("only the train part")
    assert curate(parts, {"eval.split": "test"}).kept == train[1:]
    assert curate(train, eval=["Where is my card"]).kept == train[1:]


def test_what_suits_only_a_corpus_is_refused(curate, tmp_path, tiny_model):
    with pytest.raises(tunery.InputError, match="html stage"):
        curate([{"tokens": ["a"], "tags": ["B-X"]}], {"stages": "html"})
    with pytest.raises(tunery.InputError, match="for a corpus"):
        tunery.curate([exchange("a", "b")], "x/y", out=tmp_path / "shards", task="chat")
    with pytest.raises(tunery.InputError, match="looks like data for text-classification"):
        tunery.curate(labelled(("a", "b")), tiny_model("bert"), out=tmp_path / "shards")


def test_public_examples_lose_only_their_copies(curate, shared_data):
    for name in ("banking77/test.csv", "squad/xquad.zh.json", "chat/stock-train-hallucination.jsonl"):
        run = curate(shared_data / name)
        assert len(run.removed) < 0.01 * len(run.kept)
        assert all("duplicate_of" in row for row in run.removed)
