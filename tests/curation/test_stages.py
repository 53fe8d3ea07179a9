"""Each stage on a corpus, and the effect of each of its settings."""

import random
import re

import numpy as np
import pytest

import tunery
from benchmarks.curation import recall
from benchmarks.curation.texts import real_documents
from tests.curation.texts import CHINESE, CODE, FRENCH, corpus, exchange, prose
from tunery.data import limits
from tunery.data.curation import duplicates, pages
from tunery.data.curation.repair import repaired
from tunery.data.curation.words import Words

PAGE = """<!DOCTYPE html><html><head><title>T</title><style>p{}</style></head><body>
<header>Site</header><nav><a href="/">Home</a></nav><div class="cookie-banner">We use cookies</div>
<form><div class="sidebar"><article><h1><a href="#t">Fish &amp; chips</a></h1><!-- note --><p>One <b>bo</b>ld
 word, <a href="/x">a link</a>.<br>Next line.</p><script>alert(1)</script><p hidden>Unseen</p>
<ul><li><a href="/1">Related</a></li></ul><pre>if x:\n    y()</pre>
<table><tr><td>a</td><td>b</td></tr></table></article></div></form><footer>Imprint</footer></body></html>"""


def test_a_page_becomes_its_text():
    expected = "Fish & chips\n\nOne bold word, a link.\nNext line.\n\nif x:\n    y()\n\na b"
    assert pages.text_of(PAGE) == expected
    assert pages.text_of("<div>" * 100_000 + "deep" + "</div>" * 100_000 + "end") == "deep\nend"


def test_only_pages_are_taken_for_html(curate):
    about = f"{prose(1)} Write <b>bold</b> as <b>, if a < b."
    run = curate([f"<html><body><p>{prose(0)}</p></body></html>", about, "<div><script>x()</script></div>"])
    assert (run.texts, run.reasons) == ([prose(0), about], {"row 3": "no-text-in-page"})
    assert (run.result.stages[0].name, run.result.stages[0].changed) == ("html", 1)


def test_markdown_that_opens_with_a_tag_is_no_page():
    assert not pages.is_page('<p align="center">Logo</p>\n\n# Title\n\nIf a<b, stop.')
    for page in ("\ufeff<html>One", "<script>x()</script>One", "<p>One</p><script>\n# x\n</script>"):
        assert pages.is_page(page) and pages.text_of(page) == "One"


@pytest.mark.parametrize("text", ["It’s a café, señor — “yes”", "déjà vu à Paris", "Привет, мир", CHINESE])
@pytest.mark.parametrize("codec", ["latin-1", "sloppy-cp1252"])
def test_a_wrong_decoding_is_undone_and_clean_text_stays(text, codec):
    import ftfy.bad_codecs  # noqa: F401

    assert repaired(f"first\n{text.encode().decode(codec)}") == f"first\n{text}"
    assert repaired(text) == text


def test_controls_go_and_accents_are_composed():
    assert repaired("\x1b[31mred\x1b[0m\x07\r\n\tx &amp; y") == "red\n\tx &amp; y"
    assert repaired("cafe\u0301 ﬁsh\ufeff") == "café fish"
    assert repaired("one\x0btwo\x1fthree") == "one\ntwo three"


def test_words_are_those_of_a_plain_split():
    chance = random.Random(0)
    texts = ["".join(chance.choices("abAB1é É,.\n-", k=chance.randrange(12))) for _ in range(300)]
    words, plain = Words(texts), [re.findall(r"\w+", text.lower()) for text in texts]
    assert words.counts.tolist() == list(map(len, plain))
    for hashes, meant in (
        (words.hashes, [word for text in plain for word in text]),
        (words.whole_texts(), list(map(tuple, plain))),
        (words.runs(2)[1], [tuple(text[at : at + 2]) for text in plain for at in range(len(text) - 1)]),
    ):
        assert len(set(hashes)) == len(set(meant)) == len(set(zip(hashes, meant, strict=True)))
    assert Words(["渔民a们", "नमस्ते दुनिया", ""]).counts.tolist() == [4, 2, 0]


def test_strays_in_another_language_go_unless_asked_for(curate):
    texts = [*corpus(), FRENCH, CODE]
    run = curate(texts)
    assert [(row["place"], row["language"]) for row in run.removed] == [("row 31", "fr")]
    assert run.warns("languages other than en") and run.result.spec["language"]["keep"] == ["en"]
    assert curate(texts, {"language.keep": "en,fr"}).texts == texts
    assert curate(texts, {"language.keep": "fr"}).texts == [FRENCH, CODE]
    unsure = ["Restaurant menu information centre"]
    assert curate(unsure, {"language.keep": "fr", "language.min_probability": 1e-9}).kept
    assert not curate(unsure, {"language.keep": "fr", "language.min_probability": 0.99}).kept
    with pytest.raises(tunery.InputError, match=r"'french'.*ISO 639"):
        curate(texts, {"language.keep": "french"})


def test_a_corpus_in_other_languages_is_kept_however_it_is_sorted(curate, small_chunks):
    chance = random.Random(0)
    chinese = ["".join(chance.sample(CHINESE, 40)) for _ in range(15)]
    french = [" ".join(chance.sample(FRENCH.split(), 30)) for _ in range(15)]
    for texts in (chinese, french, corpus(15) + french + chinese):
        assert curate(texts).texts == texts


JUNK = {
    "too-short": "Click here",
    "few-letters": " ".join(f"{n * 7919}, {n}.5 |" for n in range(40)),
    "broken-characters": prose(50).replace("a", "\ufffd"),
    "placeholder-text": "Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor.",
    "many-hashes-or-ellipses": prose(51).replace(" ", " #"),
    "cut-off-lines": "\n".join(f"{prose(seed, 20)}.." for seed in range(60, 66)),
    "no-common-words": " ".join(word for word in prose(52, 200).split() if len(word) > 4),
    "odd-word-length": " ".join(word * 3 if len(word) > 4 else word for word in prose(53).split()),
    "repeated-lines": f"{prose(54, 15)}\n" * 5,
    "repeated-phrase": f"{prose(55, 20)} " + "buy it now " * 12,
    "repeated-passages": f"{prose(56, 30)} " * 3,
}


def test_each_kind_of_junk_goes_for_its_reason_and_code_stays(curate):
    run = curate([*JUNK.values(), *corpus(), CODE], {"skip": "language"})
    assert [row["reason"] for row in run.removed] == list(JUNK)
    assert run.texts == [*corpus(), CODE]


@pytest.mark.parametrize(
    ("reason", "setting"),
    [
        ("too-short", {"quality.min_words": 2}),
        ("few-letters", {"quality.min_letters": 0}),
        ("repeated-lines", {"repetition.lines": 1, "repetition.passages": 1}),
        ("repeated-phrase", {"repetition.phrase": 1, "repetition.passages": 1}),
        ("repeated-passages", {"repetition.passages": 0.9}),
        ("repeated-passages", {"skip": "repetition"}),
        ("too-short", {"stages": "unicode,repetition"}),
    ],
)
def test_a_setting_lets_it_pass(curate, reason, setting):
    assert not curate([*corpus(5), JUNK[reason]], setting).removed


def test_short_documents_lower_the_minimum_and_a_heavy_loss_is_told(curate):
    texts = [prose(seed, 6) for seed in range(20)]
    assert curate(texts).texts == texts
    run = curate(texts, {"quality.min_words": 50})
    assert run.warns("No row was kept") and run.warns("quality stage removed 100%")


def test_a_script_without_spaces_is_not_too_short(curate):
    thai = "เช้าวันนี้ชาวประมงออกจากท่าเรือก่อนพระอาทิตย์ขึ้น"
    assert curate([thai, thai[:10]], {"stages": "quality", "quality.min_words": 5}).texts == [thai]


def test_the_first_copy_stays_and_the_others_name_it(curate, small_chunks):
    texts = corpus()
    near = texts[2].replace(".", " once more.")
    run = curate(
        [*texts, texts[9].upper().replace(" ", "  "), near, near, "😀 😀", "🙁"], {"skip": "quality"}
    )
    assert run.texts == [*texts, "😀 😀", "🙁"]
    assert [(row["reason"], row["duplicate_of"]) for row in run.removed] == [
        ("exact-duplicate", "row 10"),
        ("near-duplicate", "row 3"),
        ("exact-duplicate", "row 3"),
    ]


def test_the_threshold_and_the_shingles_decide_what_is_near(curate):
    words = prose(0, 200).split()
    edited = " ".join("other" if place % 60 == 30 else word for place, word in enumerate(words))
    backwards = " ".join(reversed(words))
    texts = [" ".join(words), edited, backwards]
    assert curate(texts).texts == [texts[0], backwards]
    assert curate(texts, {"duplicates.threshold": 0.98}).texts == texts
    assert curate(texts, {"duplicates.shingle_words": 1}).texts == texts[:1]


def test_a_family_of_thousands_takes_few_comparisons(curate, monkeypatch):
    compared, read = [], duplicates._read
    monkeypatch.setattr(
        duplicates, "_read", lambda file, rows: compared.append(len(rows)) or read(file, rows)
    )
    run = curate([f"{prose(0)} Page {n}." for n in range(2000)], {"stages": "near-duplicates"})
    assert len(run.kept) == 1 and sum(compared) < 3 * 2000


def test_conflicts_are_those_of_a_plain_count():
    chance = np.random.default_rng(0)
    inputs, answers = (
        chance.integers(1, 60, 200).astype(np.uint64),
        chance.integers(3, size=200).astype(np.uint64),
    )
    disputed, outvoted = duplicates.conflicts(inputs, answers << np.uint64(32), np.ones(200, bool))
    for row in range(200):
        votes = np.bincount(answers[inputs == inputs[row]].astype(int), minlength=3).tolist()
        own = votes.pop(int(answers[row]))
        assert (disputed[row], outvoted[row]) == (max(votes) > 0, own <= max(votes))


def test_copies_planted_in_real_text_are_found(shared_data, tmp_path):
    found, lost = recall.measure(recall.planted(real_documents()[::12], 250), tmp_path / "out.jsonl")
    assert len(found) > 150 and np.mean(found) >= 0.98
    assert len(lost) > 400 and np.mean(lost) < 0.005


def test_a_document_that_quotes_the_evaluation_data_goes(curate):
    question, answer, short = prose(100, 40), prose(101, 40), prose(102, 9)
    held = [exchange("Hello there", "Yes"), exchange(question, answer), exchange(short, "No")]
    quotes = [
        " ".join(question.split()[5:18]).upper(),
        " ".join(answer.split()[5:17]),
        short,
        "Hello there. Yes.",
    ]
    texts = [f"{prose(seed)} Quote: {quote} End." for seed, quote in enumerate(quotes)]
    run = curate(texts, eval=held)
    assert [(row["place"], row["overlaps"]) for row in run.removed] == [
        ("row 1", "row 2"),
        ("row 3", "row 3"),
    ]
    assert curate(texts, {"overlap.words": 12}, eval=held).texts == texts[3:]
    assert curate(texts, {"skip": "overlap"}, eval=held).warns("evaluation data has no effect")


def test_evaluation_data_is_needed_and_bounded(curate, monkeypatch):
    with pytest.raises(tunery.InputError, match="--eval"):
        curate(corpus(3), {"stages": "overlap"})
    monkeypatch.setattr(limits, "MAX_EVAL_WORDS", 100)
    with pytest.raises(tunery.InputError, match="more than 100 words"):
        curate(corpus(3), eval=corpus(3))
