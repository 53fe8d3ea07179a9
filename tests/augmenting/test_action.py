"""`data augment` on text: what it writes, and what it refuses."""

import json
from collections import Counter
from pathlib import Path

import pytest

import tunery
from tests import runs
from tests.augmenting.written import bare, family, is_copy, pairs
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, conversation, records
from tunery.data.identity import row_key

PREFERENCES = [
    {name: conversation((role, f"{name} some words"))["messages"] for name, role in roles.items()}
    for roles in [{"prompt": "user", "chosen": "assistant", "rejected": "assistant"}]
]
UNEQUAL = [
    *records(TEXT, 20, kinds=["animal"]),
    *records(TEXT, 8, 1, ["fruit"]),
    *records(TEXT, 2, 2, ["tool"]),
]


@pytest.mark.parametrize(
    ("task", "rows"),
    [
        *((task, records(task, 12)) for task in TASKS),
        ("preference", PREFERENCES),
        ("language-modeling", [{"text": row["text"]} for row in records(TEXT, 12)]),
    ],
)
def test_the_originals_come_first_and_the_seed_decides_the_copies(augment, task, rows):
    (result, written), again, other = (augment(rows, copies=2, seed=seed) for seed in (1, 1, 2))
    assert Path(result.out).read_bytes() == Path(again[0].out).read_bytes() != Path(other[0].out).read_bytes()
    assert (result.task, result.originals, result.copies + result.dropped) == (task, len(rows), 2 * len(rows))
    assert list(map(bare, written[: len(rows)])) == rows
    assert len({row_key(task, record) for record in written}) == len(written) > 2 * len(rows)
    assert max(Counter(family(copy) for _, copy in pairs(written)).values()) == 2
    assert task != ANSWERS or len({record["id"] for record in written}) == len(written)


def test_copies_that_equal_another_row_are_not_kept(augment):
    rows = [{"tokens": [name, "came"], "tags": ["B-person", "O"]} for name in ("Ada", "Bo")]
    rows.append({"tokens": ["Cy", "left"], "tags": ["B-person", "O"]})
    result, written = augment(rows, copies=5)
    assert sorted(" ".join(copy["tokens"]) for _, copy in pairs(written)) == [
        "Ada left",
        "Bo left",
        "Cy came",
    ]
    assert (result.copies, result.dropped) == (3, 12)


def test_a_second_run_copies_only_the_originals(augment):
    first, written = augment(records(ANSWERS, 6))
    second, rewritten = augment(first.out, seed=1)
    assert (rewritten[:12], second.originals, second.copies) == (written, 6, 12)
    assert Counter(map(family, rewritten)) == dict.fromkeys(map(family, written), 3)
    assert len({record["id"] for record in rewritten}) == 18


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"fill": "largest"}, [20, 20, 20]),
        ({"fill": "median"}, [20, 8, 8]),
        ({"fill": "12"}, [20, 12, 12]),
        ({"fill": "median", "copies": 1}, [40, 16, 16]),
    ],
)
def test_rare_labels_are_filled_up_from_all_their_rows(augment, settings, sizes):
    result, written = augment(UNEQUAL, **settings)
    assert result.labels == Counter(row["label"] for row in written)
    assert (list(result.labels.values()), list(result.labels_before.values())) == (sizes, [20, 8, 2])
    tools = Counter(family(row) for row in written if row["label"] == "tool")
    assert list(tools.values()) == [sizes[2] // 2] * 2


def test_rare_entity_types_are_filled_up(augment):
    rows = [*records(TOKENS, 20, kinds=["animal"]), *records(TOKENS, 4, 1, ["tool"])]
    _, written = augment(rows, "entity-swap,typos", fill="largest")
    assert Counter(tag for row in written for tag in row["tags"] if tag != "O") == {
        "B-animal": 20,
        "B-tool": 20,
    }


def test_a_class_that_cannot_be_filled_is_named(augment):
    result, _ = augment([*UNEQUAL, {"text": "no 1", "label": "bare"}], fill="largest")
    assert (result.labels["tool"], result.labels["bare"]) == (20, 1)
    assert any("stay under 20" in warning and "'bare'" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("task", "settings", "said"),
    [
        (
            TEXT,
            {"transforms": "rotation"},
            "rotation is for images.*choose from: paraphrase, word-swap, typos",
        ),
        (TOKENS, {"transforms": "paraphrase"}, "away from their tags"),
        (CHAT, {"transforms": "entity-swap"}, "needs tagged words"),
        (TEXT, {"transforms": "typo"}, "Did you mean 'typos'"),
        (TEXT, {"transforms": []}, "is empty"),
        (TEXT, {"transforms": "paraphrase"}, "needs a chat model"),
        (TEXT, {"copies": 0}, "nothing to make"),
        (TEXT, {"fill": 0}, "largest, median, or a number"),
        (CHAT, {"fill": "median"}, "no classes to fill"),
    ],
)
def test_what_cannot_be_done_is_refused_and_nothing_is_written(augment, tmp_path, task, settings, said):
    with pytest.raises(tunery.InputError, match=said):
        augment(records(task, 6), **settings)
    assert not list(tmp_path.iterdir())


def test_no_file_is_written_that_would_lose_the_origins_or_the_input(tmp_path):
    source = runs.write_jsonl(tmp_path / "data.jsonl", records(TOKENS, 6))
    for out, said in ((tmp_path / "more.conll", "CoNLL cannot say"), (source, "is the input")):
        with pytest.raises(tunery.InputError, match=said):
            tunery.augment(source, out=out, overwrite=True)


def test_settings_without_effect_are_reported(augment):
    spec = {"augment.blur": 0.05, "endpoint.url": "http://127.0.0.1:9/v1"}
    result, _ = augment(records(TEXT, 6), "typos", "distilbert", spec)
    assert [warning.partition(" has no effect")[0] for warning in result.warnings] == [
        "augment.blur",
        "The model distilbert/distilbert-base-uncased",
        "endpoint",
    ]


def test_the_command_tells_what_it_wrote(tmp_path):
    source, out = runs.write_jsonl(tmp_path / "data.jsonl", UNEQUAL), tmp_path / "more.jsonl"
    done = runs.command("data", "augment", source, "--out", out, "--set", "fill=largest")
    assert (done.returncode, "Wrote 30 originals and 30 copies" in done.stdout) == (0, True)
    assert ["tool", "2", "20"] in map(str.split, done.stdout.splitlines())
    assert sum(is_copy(json.loads(line)) for line in out.read_text().splitlines()) == 30
