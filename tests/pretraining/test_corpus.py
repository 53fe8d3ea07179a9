"""From text to windows: nothing is lost, and nothing leaks."""

import math

import numpy as np
import pytest
import torch
import transformers

import tunery
from tests import runs
from tests.pretraining.corpora import BRIEF, CAUSAL, MASKED, documents, new, running_text, sentences
from tunery.actions.pretraining import tokenizers
from tunery.data.reading import read_dataset
from tunery.data.token_shards import ShardWriter
from tunery.engine.fast.path import FastPath
from tunery.engine.fast.self_check import training_differences
from tunery.specs.errors import InputError

LONG = [{"text": " ".join(sentences(count, count))} for count in (1, 2, 9, 30)]


@pytest.mark.parametrize(
    ("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_the_passages_of_a_file_add_up_to_it(line_end, encoding, tmp_path):
    text = running_text().replace("\n\n", "\n\n\n  ", 7)
    (tmp_path / "a.txt").write_bytes((text + "\n").replace("\n", line_end).encode(encoding))
    data = read_dataset(tmp_path / "a.txt", joins_lines=True)
    assert "".join(record["text"] for record in data.records) == text
    assert 10 < len(data) < 30
    assert [bool(record.get("goes_on")) for record in data.records] == [True] * (len(data) - 1) + [False]
    assert (data.places[0], data.warnings) == ("line 1", [])


@pytest.mark.parametrize("between", [" ", ""])
def test_one_long_line_is_cut_too(between, tmp_path):
    (tmp_path / "a.txt").write_text(text := between.join(running_text().split()))
    texts = [one["text"] for one in read_dataset(tmp_path / "a.txt", task=MASKED, joins_lines=True).records]
    assert ("".join(texts), len(texts) > 10) == (text, True)
    assert all(one.startswith(between) for one in texts[1:])


@pytest.mark.parametrize("has_start_token", [True, False])
def test_each_token_is_predicted_once(has_start_token, tiny_model, pretrained):
    model = tiny_model("llama") if has_start_token else pretrained("gpt2").model
    _, codec, encoded = runs.prepared(model, LONG, {"train.max_length": 16, "method": "full"})
    assert encoded.examples.lengths.max() == 16
    for index, record in enumerate(LONG):
        windows = [one for one in encoded.examples if one.record == index]
        whole = [*codec.model.tokenizer.encode(record["text"]).ids, codec.model.stop_ids[0]]
        assert np.concatenate([one.targets for one in windows]).tolist() == whole[1:]
        assert np.concatenate([one.ids[one.read] for one in windows]).tolist() == whole[:-1]


def test_documents_score_together_as_each_does_alone_in_transformers(pretrained):
    folder, data = pretrained("llama").model, documents(12, seed=9)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    rows = [torch.tensor([[*tokenizer.encode(one["text"]), tokenizer.eos_token_id]]) for one in data]
    losses = [network(ids, labels=ids).loss.item() for ids in rows]
    expected = np.average(losses, weights=[ids.shape[1] - 1 for ids in rows])
    result = tunery.evaluate(folder, data)
    assert result.fast_path
    assert result.metrics["loss"] == pytest.approx(expected, abs=1e-5)
    assert result.metrics["perplexity"] == pytest.approx(math.exp(expected), rel=1e-4)


def test_masks_are_fixed_for_scores_and_fresh_for_steps(pretrained):
    spec = {"masking.share": 0.4}
    objective, codec, encoded = runs.prepared(pretrained("bert").model, LONG, spec)
    fixed, tokenizer = list(encoded.examples), codec.model.tokenizer
    again = runs.prepared(pretrained("bert").model, LONG[::-1], {"seed": 5})[2].examples
    assert sorted(one.ids.tolist() for one in again) == sorted(one.ids.tolist() for one in fixed)

    steps = [objective.for_step(fixed, np.random.default_rng(step)) for step in range(20)]
    whole = [token for one in LONG for token in tokenizer.encode(one["text"]).ids[1:-1]]
    for windows, share in ((fixed, 0.15), *((step, 0.4) for step in steps)):
        restored = [one.ids.copy() for one in windows]
        for ids, one in zip(restored, windows, strict=True):
            ids[one.read] = one.targets
            assert 0 < one.read.min() <= one.read.max() < len(one) - 1
        assert np.concatenate([ids[1:-1] for ids in restored]).tolist() == whole
        assert sum(len(one.read) for one in windows) / len(whole) == pytest.approx(share, abs=0.03)
    assert len({step[-2].read.tobytes() for step in steps}) == 20
    shown, hidden = np.concatenate(
        [(one.ids[one.read], one.targets) for step in steps for one in step], axis=1
    )
    assert np.mean(shown == tokenizer.token_to_id("[MASK]")) == pytest.approx(0.8, abs=0.03)
    assert np.mean(shown == hidden) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta"])
def test_the_masked_head_is_transformers_own(family, tiny_model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model(family))
    tokenizer.add_special_tokens({"mask_token": tokenizer.mask_token or "<mask>"})
    tokenizer.save_pretrained(tmp_path)
    transformers.AutoModelForMaskedLM.from_pretrained(tiny_model(family)).save_pretrained(tmp_path)
    objective, codec, encoded = runs.prepared(str(tmp_path), LONG)
    assert codec.spec.task == MASKED
    assert max(training_differences(FastPath(objective, encoded.examples), encoded.examples[:])) < 1e-4


def test_the_same_text_gives_the_same_tokenizer():
    data = read_dataset(documents(200))
    for make in (lambda: tokenizers.byte_pairs(data, 300), lambda: tokenizers.word_pieces(data, 260, True)):
        assert len({make().backend_tokenizer.to_str() for _ in range(4)}) == 1


def test_a_tokenizer_learns_from_the_training_rows_alone(tmp_path):
    held = [{"text": f"zebra zebra zebra {number}"} for number in range(200)]
    spec = new("gpt2") | {"tokenizer.vocabulary": 300}
    tunery.train(documents(), eval=held, out=tmp_path / "m", spec=spec)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "m")
    assert (len(tokenizer), len(tokenizer.tokenize(" is"))) == (300, 1)
    assert len(tokenizer.tokenize(" zebra")) >= 5
    assert tokenizer.decode(tokenizer.encode("naïve 東京\n\tx")) == "naïve 東京\n\tx"


def test_a_tokenizer_can_keep_case_or_be_taken(pretrained, tiny_model, tmp_path):
    tunery.train(documents(), out=tmp_path / "cased", spec=new("bert") | {"tokenizer.lowercase": False})
    tunery.train(
        documents(), out=tmp_path / "taken", spec=new("gpt2") | {"tokenizer.source": tiny_model("llama")}
    )
    cased, usual, taken, source = map(
        transformers.AutoTokenizer.from_pretrained,
        (tmp_path / "cased", pretrained("bert").model, tmp_path / "taken", tiny_model("llama")),
    )
    assert (cased.tokenize("Q"), usual.tokenize("Q")) == (["Q"], ["q"])
    assert taken.encode("the red cat") == source.encode("the red cat")


def test_shards_are_trained_on_as_they_are(pretrained, tiny_model, tmp_path):
    model, shards = tmp_path.joinpath(pretrained("llama").model), tmp_path / "shards"
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    writer = ShardWriter(shards, "toy", model.glob("tokenizer*.json"), len(tokenizer), shard_tokens=500)
    # Letter by letter, which the tokenizer itself would never give.
    texts = list(dict.fromkeys(sentences(40)))
    for text in texts:
        writer.add([token for letter in text for token in tokenizer.encode(letter)])
    writer.finish()

    events = []
    spec = {"device": "cpu", "train.epochs": 1, "eval.holdout": 0, "architecture.width": 32}
    result = tunery.train(shards, out=tmp_path / "new", spec=spec, callbacks=[events.append])
    assert sum(event.tokens for event in events if event.kind == "step") == sum(map(len, texts))
    assert result.task == CAUSAL
    assert transformers.AutoTokenizer.from_pretrained(result.model).get_vocab() == tokenizer.get_vocab()
    other = tunery.train(shards, tiny_model("llama"), out=tmp_path / "other", spec=BRIEF)
    assert any("tokenised again" in warning for warning in other.warnings)
    with pytest.raises(InputError, match="tokenised corpus"):
        tunery.train(shards, task="chat", out=tmp_path / "chat")
