"""Tags and answers are checked against the words that they were on."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toy_data import ANSWERS, CHAT, TEXT, TOKENS, conversation
from tunery.data.augmenting.entities import EntitySwap
from tunery.data.augmenting.typos import with_typos

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
seeds, shares = st.integers(0, 2**32 - 1), st.sampled_from([0.1, 0.5, 1])
words = st.one_of(
    st.text("abcdeXYßİé", min_size=1, max_size=9),
    st.sampled_from(
        ["東京是首都", "नमस्ते", "e\u0301cole", "don't", "12th", "😀", "a b", "\ufeff", "`", "same"]
    ),
)
texts = st.lists(st.tuples(words, st.sampled_from([" ", "", "\n", ", "])).map("".join), max_size=8).map(
    "".join
)
NAMES = {"city": ["Oslo", "New York", "Rio de Janeiro"], "person": ["Ada", "Grace Hopper"], "only": ["Earth"]}
mentions = st.sampled_from([(kind, name) for kind, names in NAMES.items() for name in names])
sentences = st.lists(st.one_of(words, mentions), min_size=1, max_size=10)


def tagged(parts):
    tokens, tags = [], []
    for part in parts:
        own = [part] if isinstance(part, str) else part[1].split()
        tokens += own
        tags += ["O"] if isinstance(part, str) else [f"B-{part[0]}", *[f"I-{part[0]}"] * (len(own) - 1)]
    return {"tokens": tokens, "tags": tags}


def parts_of(record):
    parts = []
    for token, tag in zip(record["tokens"], record["tags"], strict=True):
        if tag[0] == "I":
            assert parts[-1][0] == tag[2:]
            parts[-1] = (tag[2:], f"{parts[-1][1]} {token}")
        else:
            parts.append(token if tag == "O" else (tag[2:], token))
    return parts


def mistyped(task, record, share=1, seed=0):
    return with_typos(task, record, share, np.random.default_rng(seed))


@quick
@given(pieces=st.lists(st.tuples(texts, words), max_size=3), end=texts, share=shares, seed=seeds)
def test_answers_stay_on_their_own_occurrence(pieces, end, share, seed):
    """Each answer follows a sign that is nowhere else, so a twin elsewhere in the context would not pass."""
    context, answers = "", []
    for before, answer in pieces:
        context += before + "§"
        answers.append({"text": answer, "start": len(context)})
        context += answer
    record = {"id": "1", "question": "where then", "context": context + end, "answers": answers}
    copy = mistyped(ANSWERS, record, share, seed)
    assert copy != record
    assert [one["start"] for one in copy["answers"]] == [
        sign.end() for sign in re.finditer("§", copy["context"])
    ]
    for old, new in zip(answers, copy["answers"], strict=True):
        assert copy["context"][new["start"] :].startswith(old["text"])
        assert new["text"] == old["text"]


@quick
@given(parts=sentences, share=shares, seed=seeds)
def test_typos_leave_every_tag_on_its_word(parts, share, seed):
    copy = mistyped(TOKENS, tagged([*parts, "ending"]), share, seed)
    assert parts_of(copy) != [*parts, "ending"]
    for old, new in zip([*parts, "ending"], parts_of(copy), strict=True):
        assert new == old or (isinstance(old, str) and new[0] == old[0] and abs(len(new) - len(old)) <= 2)


@quick
@given(parts=sentences, seed=seeds)
def test_a_swapped_entity_is_a_whole_one_of_its_type(parts, seed):
    lenders = [tagged([(kind, name)]) for kind, names in NAMES.items() for name in names]
    copy, rows = EntitySwap(lenders)(tagged(parts), np.random.default_rng(seed))
    changed = [(old, new) for old, new in zip(parts, parts_of(copy), strict=True) if old != new]
    assert all(new[0] == old[0] and new[1] in NAMES[old[0]] for old, new in changed)
    assert bool(changed) == any(part[0] in ("city", "person") for part in parts)
    assert sorted(parts_of(lenders[row])[0] for row in rows) == sorted(new for _, new in changed)


@pytest.mark.parametrize(
    "text",
    [
        "not never without didn't",
        "https://example.com/some/path someone@example.com example.org #hashtag",
        "`some code` ```\nmore code here\n```",
        "[MASK] <EMAIL> {name} snake_case 12345 B2B4you",
    ],
)
def test_what_means_something_only_as_it_is_gets_no_typo(text):
    copy = mistyped(TEXT, {"text": f"{text} plain", "label": "label"})
    assert (copy["text"].rpartition(" ")[0], copy["label"]) == (text, "label")
    assert not copy["text"].endswith(" plain")


def test_only_the_user_mistypes_and_never_what_the_reply_repeats():
    record = conversation(
        ("system", "always answer"), ("user", "weather Paris today please"), ("assistant", "")
    )
    record["messages"][-1]["tool_calls"] = [{"function": {"name": "get", "arguments": {"city": "Paris"}}}]
    record["messages"] += conversation(("tool", "sunny there"), ("assistant", "Sunny today"))["messages"]
    system, user, *others = mistyped(CHAT, record)["messages"]
    assert [system, *others] == [record["messages"][0], *record["messages"][2:]]
    kept = set(user["content"].split()) & set(record["messages"][1]["content"].split())
    assert kept == {"Paris", "today"}


def test_both_texts_of_a_pair_and_text_without_spaces_get_typos():
    record = {"text": "plain words", "text_pair": "東京是日本的首都", "label": "a"}
    copy = mistyped(TEXT, record)
    assert all(copy[name] != record[name] for name in ("text", "text_pair"))


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_the_share_of_the_words_is_as_set(share):
    copy = mistyped(TEXT, {"text": "letters " * 400}, share)
    assert sum(word != "letters" for word in copy["text"].split()) == 400 * share
