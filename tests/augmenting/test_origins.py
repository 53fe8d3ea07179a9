"""A copy never lands across a split from its original."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tunery
from tests import runs
from tests.augmenting.written import bare, family, is_copy
from tests.toy_data import ANSWERS, CHAT, FILLER, TASKS, TEXT, TOKENS, records
from tunery.data.checks import warnings_about
from tunery.data.identity import fingerprint
from tunery.data.origins import ORIGIN, joined_groups
from tunery.data.reading import read_dataset
from tunery.data.splitting import hold_out
from tunery.tasks import head_fit

CORPUS = "language-modeling"


def rows_of(task, count=40):
    return [{"text": row["text"]} for row in records(TEXT, count)] if task == CORPUS else records(task, count)


def assert_apart(train, held):
    assert held
    assert not any(map(is_copy, held))
    assert set(map(family, train)).isdisjoint(map(family, held))


@pytest.mark.parametrize("task", [*TASKS, CORPUS])
def test_the_same_rows_are_held_out_as_without_copies(augment, task):
    result, written = augment(rows_of(task), "typos", copies=3)
    for seed in range(5):
        train, held = hold_out(read_dataset(result.out), 0.25, seed)
        assert_apart(train.records, held.records)
        assert list(map(bare, held.records)) == list(
            hold_out(read_dataset(rows_of(task)), 0.25, seed)[1].records
        )
        assert list(train.records) == [row for row in written if family(row) not in map(family, held.records)]


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "parquet", "json", "jsonl.gz"])
@pytest.mark.parametrize("task", [*TASKS, CORPUS])
def test_every_format_keeps_the_origins(augment, tmp_path, task, ending):
    result, written = augment(rows_of(task, 12))
    data = read_dataset(tunery.convert(result.out, out=tmp_path / f"other.{ending}").out)
    assert (data.task, list(data.records), data.warnings) == (task, written, [])


@pytest.mark.parametrize("heading", ["TUNERY_ORIGIN", "Tunery Origin"])
def test_a_tidied_heading_still_names_them(augment, tmp_path, heading):
    result, written = augment(records(TEXT, 6))
    table = Path(tunery.convert(result.out, out=tmp_path / "other.csv").out)
    table.write_text(table.read_text().replace(ORIGIN, heading))
    data = read_dataset(table)
    assert (list(data.records), data.warnings) == (written, [])


def test_conll_says_that_it_loses_them(augment, tmp_path):
    converted = tunery.convert(augment(records(TOKENS))[0].out, out=tmp_path / "other.conll")
    assert "cannot say which rows are augmented" in converted.warnings[0]


@pytest.mark.parametrize("task", [TEXT, CHAT, CORPUS])
def test_curating_may_rewrite_an_original_and_it_still_keeps_its_copies(augment, tmp_path, task):
    rows = json.loads(json.dumps(rows_of(task)).replace(" the ", " ada@example.com "))
    result, written = augment(rows, copies=2)
    curated = tunery.curate(
        result.out, out=tmp_path / "clean.jsonl", spec={"stages": "masking", "processes": 1}
    )
    data = read_dataset(curated.out)
    assert (curated.masked["email"] > 20, curated.warnings) == (True, [])
    assert [record[ORIGIN] for record in data.records] == [record[ORIGIN] for record in written]
    assert_apart(*(part.records for part in hold_out(data, 0.5, 0)))


def test_data_split_scores_on_originals_and_says_what_it_left_out(augment, tmp_path):
    result = tunery.split(augment(records(TEXT, 60), copies=2)[0].out, out=tmp_path / "parts")
    train, validation, test = (read_dataset(path).records for path in result.files)
    assert_apart(train, [*validation, *test])
    assert (len(validation), len(test)) == (6, 6)
    assert [warning[:27] for warning in result.warnings] == ["Left out 24 augmented rows "]


def test_other_questions_on_a_context_go_with_its_mistyped_copies(augment):
    rows = [
        row | {"id": f"{row['id']}{word}", "question": word}
        for row in records(ANSWERS, 12)
        for word in FILLER[:3]
    ]
    _, written = augment(rows, spec={"augment.words": 1})
    context_of = {family(row): row["context"] for row in written if not is_copy(row)}
    # With some originals gone, only the origin ties their copies to the context.
    train, held = hold_out(read_dataset(written[::3][:12] + written[36:]), 0.3, 0)
    assert {context_of[family(row)] for row in train.records}.isdisjoint(
        row["context"] for row in held.records
    )


def test_no_entity_of_a_held_out_sentence_is_swapped_into_training(augment):
    rows = [{"tokens": [f"name{n}", "saw", f"thing{n}"], "tags": ["B-person", "O", "O"]} for n in range(40)]
    data = read_dataset(augment(rows, copies=3)[0].out)
    train, held = hold_out(data, 0.25, 0)
    assert train.digest.is_copy.sum() > 50
    assert {row["tokens"][0] for row in train.records}.isdisjoint(row["tokens"][0] for row in held.records)
    by_hand = data.select(np.flatnonzero(~data.digest.among(held.digest.keys)))
    assert "Entities from the evaluation data were swapped into" in warnings_about(by_hand, held)[0]


def test_the_leak_check_sees_through_copies_both_ways(augment):
    rows = records(TEXT, 12)
    copies = read_dataset(augment(rows)[1][12:])
    leak = "has augmented copies, or the originals, of"
    assert f"{leak} 3 evaluation rows" in warnings_about(copies, read_dataset(rows[:3]))[0]
    first, second = warnings_about(read_dataset(rows[:6]), copies)[:2]
    assert (f"{leak} 6 evaluation rows" in first, "has 12 augmented rows" in second) == (True, True)
    assert not warnings_about(copies, read_dataset(records(TEXT, 12, seed=1)))


def test_a_model_folder_knows_the_originals_of_what_it_learnt(augment, train, monkeypatch):
    rows, splits = records(TEXT, 60), []
    result, written = augment(rows, copies=2)
    fifth_apart = head_fit._fifth_apart
    monkeypatch.setattr(head_fit, "_FEWEST_STEPS", 16)
    monkeypatch.setattr(
        head_fit, "_fifth_apart", lambda *given: splits.append(fifth_apart(*given)) or splits[0]
    )
    run = train(data=result.out)
    held = set(json.loads((run.folder / "tunery.json").read_text())["held_out"])
    assert (run.result.eval_examples, len(held), run.result.train_examples) == (9, 9, 3 * 51)
    learnt = [family(row) for row in written if family(row) not in held]
    apart, rest = ({learnt[index] for index in part} for part in splits[0])
    assert (len(apart), len(rest)) == (10, 41)

    # Other copies of the same rows, and the rows alone.
    for data in (augment(rows, seed=1)[0].out, rows):
        scored = tunery.evaluate(run.folder, data)
        assert (scored.examples, scored.metrics) == (9, pytest.approx(run.result.metrics, abs=1e-4))
    again = train(data=result.out, model=run.folder, spec={"seed": 5, "train.fit_head_first": False})
    assert set(json.loads((again.folder / "tunery.json").read_text())["held_out"]) == held


def test_a_model_that_learnt_only_copies_is_not_scored_on_their_originals(augment, train):
    rows = records(TEXT, 12)
    run = train(data=augment(rows)[1][12:], spec={"train.fit_head_first": False})
    assert "trained on 12 of the 12 rows" in tunery.evaluate(run.folder, rows).warnings[0]


@pytest.mark.parametrize(("value", "said"), [("row 7", "did not write"), ("v2:copy:1", "Upgrade tunery")])
def test_a_damaged_origin_is_refused_with_its_row(augment, tmp_path, value, said):
    _, written = augment(records(TEXT, 6))
    written[2][ORIGIN], written[1][ORIGIN] = value, ""
    with pytest.raises(tunery.InputError, match=f"edited.jsonl, line 3: .*{said}"):
        read_dataset(runs.write_jsonl(Path(tmp_path, "edited.jsonl"), written))


def test_data_without_origins_keeps_its_keys_its_fingerprint_and_its_split():
    data = read_dataset(records(TEXT, 12))
    assert (f"{data.digest.keys[0]:016x}", fingerprint(data.records)[:16]) == (
        "dd00caa7b0147358",
        "c653d0cc86188578",
    )
    assert list(hold_out(data, 0.25, 0)[1].places) == ["row 2", "row 9", "row 10"]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15)), min_size=1, max_size=14))
def test_rows_share_a_group_just_if_a_chain_links_them(links):
    families = []
    for link in map(set, links):
        touched = [one for one in families if one & link]
        families = [*(one for one in families if one not in touched), link.union(*touched)]
    inherited, own = np.array(links, np.uint64).T
    expected = [min(next(one for one in families if a in one) & set(inherited.tolist())) for a, _ in links]
    assert joined_groups(inherited, own).tolist() == expected
