import random

import peft
import pytest
import sacrebleu
import torch
import transformers
from rouge_score.rouge_scorer import RougeScorer

import tunery
from tests import runs
from tests.toy_data import FILLER, REWRITING, records
from tunery.engine.fast.self_check import training_differences
from tunery.engine.seq2seq.path import FastSeq2SeqPath, Seq2SeqPath
from tunery.tasks.text_to_text.bleu import bleu

TEST = records(REWRITING, 6, seed=1)
SHORT = {"train.max_length": 24}


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    train = runs.Trainer(tiny_model, tmp_path_factory.mktemp("rewriting"))
    spec = {"train.max_steps": 60, "train.eval_every": 60, "train.learning_rate": 1e-2, "train.dropout": 0}
    return train(REWRITING, SHORT | spec | {"seq2seq.prefix": "name: "}, data=records(REWRITING, 120))


def texts(model, rows=TEST, **spec):
    return [one["text"] for one in tunery.predict(model, rows, spec=spec).predictions]


def written_by(model, folder, prefix="", **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = (tokenizer(prefix + row["source"], return_tensors="pt").input_ids for row in TEST)
    return [
        tokenizer.decode(model.generate(input_ids=ids, **options)[0], skip_special_tokens=True).strip()
        for ids in inputs
    ]


@pytest.mark.parametrize(
    ("family", "spec"),
    [
        ("t5", {}),
        ("flan-t5", {"method": "lora"}),
        ("mt5", {}),
        ("bart", {}),
        ("bart", {"train.freeze_layers": 3}),
    ],
)
def test_both_paths_have_the_loss_and_gradients_of_transformers(tiny_model, family, spec):
    rows = [row | {"target": " ".join(FILLER[: 1 + n])} for n, row in enumerate(TEST)]
    objective, _, encoded = runs.prepared(tiny_model(family), rows, spec)
    examples, tokenizer = encoded.examples[:], transformers.AutoTokenizer.from_pretrained(tiny_model(family))
    inputs, labels = (
        tokenizer([row[name] for row in rows], padding=True, return_tensors="pt") for name in rows[0]
    )
    theirs = objective.network.eval()(
        input_ids=inputs.input_ids,
        attention_mask=inputs.attention_mask,
        labels=labels.input_ids.masked_fill(labels.attention_mask == 0, -100),
    ).loss
    ours = Seq2SeqPath(objective).loss(examples) / objective.count(examples)
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    assert max(training_differences(FastSeq2SeqPath(objective, keeps_states=True), examples)) < 1e-4


def test_it_learns_and_plain_transformers_writes_the_same(run):
    assert (
        run.result.fast_path
        and run.result.metrics_before["rouge_l"] < 0.3 < 0.8 < run.result.metrics["rouge_l"]
    )
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(run.folder)
    assert texts(run.folder) == written_by(model, run.folder, "name: ") == texts(run.folder, fast_path=False)
    assert 'Put "name: " before every input' in (run.folder / "README.md").read_text().replace("\\", "")


@pytest.mark.parametrize("family", ["flan-t5", "bart"])
def test_so_does_peft_with_an_adapter_and_with_beams(train, tiny_model, family):
    folder = train(REWRITING, SHORT | {"method": "lora", "eval.holdout": 0}, model=tiny_model(family)).folder
    model = peft.AutoPeftModelForSeq2SeqLM.from_pretrained(folder)
    found = [texts(folder, seq2seq={"beams": beams}, generate={"max_new_tokens": 6}) for beams in (1, 3)]
    options = {"max_new_tokens": 6, "forced_eos_token_id": None}
    assert found == [written_by(model, folder, num_beams=beams, **options) for beams in (1, 3)]
    assert found[0] != found[1]


def test_the_prefix_counts_and_sampling_is_seeded(tiny_model):
    def written(prefix="", **generate):
        return texts(
            tiny_model("flan-t5"), seq2seq={"prefix": prefix}, generate={"max_new_tokens": 4} | generate
        )

    assert written("one more " * 9) != written()
    assert written(temperature=1) == written(temperature=1) != written(temperature=1, seed=1)


def test_each_source_counts_once_against_its_best_reference(run):
    written = texts(run.folder)
    references = [
        [f"it is {row['target']} here", *[f"{row['target']} today"] * n] for n, row in enumerate(TEST)
    ]
    in_lists = [{"source": row["source"], "target": own} for row, own in zip(TEST, references, strict=True)]
    in_rows = [{"source": row["source"], "target": one} for row in in_lists for one in row["target"]]
    random.Random(0).shuffle(in_rows)
    scorer = RougeScorer(["rougeL"])
    scores = [
        scorer.score_multi(own, text)["rougeL"].fmeasure
        for own, text in zip(references, written, strict=True)
    ]
    metrics = tunery.evaluate(run.folder, in_lists).metrics
    assert metrics["rouge_l"] == pytest.approx(sum(scores) / len(scores))
    assert tunery.evaluate(run.folder, in_rows).metrics == pytest.approx(metrics, rel=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_bleu_is_sacrebleus(seed):
    generator = random.Random(seed)
    words = [
        "the",
        "The",
        "cat",
        "it's",
        "3.5",
        "1,000",
        "20-25",
        "well-known",
        "(a)",
        "end.",
        "x,",
        "£5",
        "&amp;",
        '"q"',
    ]

    def text():
        return " ".join(generator.choices(words[: 3 + seed], k=generator.randint(0, 12)))

    written, references = [text() for _ in range(4)], [[text() + " a", text() + " b"] for _ in range(4)]
    expected = sacrebleu.corpus_bleu(written, list(zip(*references, strict=True))).score / 100
    assert bleu(written, references) == pytest.approx(expected, abs=1e-9)


def test_long_texts_and_cut_answers_are_pointed_out(train, tiny_model):
    rows = [*TEST, {"source": "the cat " * 40, "target": "the dog " * 40}]
    result = train(REWRITING, SHORT | {"eval.holdout": 0}, data=rows, model=tiny_model("bart")).result
    assert "in 1 row (first at row 7), a text is over max_length, 24 tokens" in str(result.warnings)
    cut = tunery.predict(result.model, TEST, spec={"generate.max_new_tokens": 2})
    assert "were cut off" in cut.warnings[0] and cut.predictions[0]["finish_reason"] == "length"


def test_a_published_models_habits_do_not_apply(tiny_model, tmp_path):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny_model("bart"))
    with torch.no_grad():
        model.final_logits_bias[0, 2] = 99
    model.generation_config.update(min_length=20, num_beams=4)
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_model("bart")).save_pretrained(tmp_path)
    assert texts(tmp_path) == [""] * len(TEST)


@pytest.mark.parametrize(
    ("task", "family", "spec", "problem"),
    [
        (REWRITING, "bert", {"task": REWRITING}, "text-to-text needs one of t5, mt5, umt5, bart"),
        ("text-classification", "t5", {}, "is a model for text-to-text, so it cannot do text-classification"),
        (REWRITING, "t5", {"method": "qlora"}, "text-to-text has no qlora"),
        (REWRITING, "t5", {"augment.transforms": ["typos"]}, "does not apply while training"),
        (REWRITING, "t5", {"train.processes": 2, "parallel.shards": 2}, "a t5 model stays whole"),
    ],
)
def test_what_cannot_work_is_refused_by_the_plan(tiny_model, task, family, spec, problem):
    with pytest.raises(tunery.InputError, match=problem):
        tunery.plan(records(task), tiny_model(family), spec=spec)
