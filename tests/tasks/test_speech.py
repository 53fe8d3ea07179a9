import base64
import random
import zipfile

import jiwer
import numpy as np
import pytest
import torch
import transformers
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

import tunery
from tests import runs
from tests.toy_data import SPEECH, recording, records, tone
from tunery.data.audio.recordings import recording_in_request, samples_of
from tunery.data.language import language_of_all
from tunery.engine.fast.self_check import training_differences
from tunery.engine.seq2seq import few_queries
from tunery.engine.seq2seq.path import FastSeq2SeqPath
from tunery.tasks.speech_recognition import model as speech
from tunery.tasks.speech_recognition.error_rates import error_rates

ROWS = records(SPEECH, 6)


def features_of(rows):
    sounds = [base64.b64decode(row["audio"].partition(",")[2]) for row in rows]
    samples = [samples_of(recording_in_request(sound, "a")) for sound in sounds]
    return transformers.WhisperFeatureExtractor()(
        samples, sampling_rate=16_000, return_tensors="pt"
    ).input_features


def texts(model, rows=ROWS[:3], **spec):
    return [one["text"] for one in tunery.predict(model, rows, spec=spec).predictions]


@pytest.mark.parametrize("seed", range(8))
def test_the_error_rates_are_jiwers(seed):
    generator, plain = random.Random(seed), BasicTextNormalizer()
    words = ["one", "One,", "two.", "don't", "Café", "7", "well-known", "…", "a"]

    def text(least):
        return " ".join(generator.choices(words, k=generator.randint(least, 90)))

    written, references = [text(0) for _ in range(5)], [text(1) + " end" for _ in range(5)]
    theirs = [[plain(one).strip() for one in side] for side in (references, written)]
    assert error_rates(written, references) == pytest.approx(
        {"wer": jiwer.wer(*theirs), "cer": jiwer.cer(*theirs)}
    )


def test_scripts_without_spaces_count_by_the_character_and_vowel_marks_count():
    assert error_rates(["東京是首府。"], ["東京是首都"])["wer"] == 1 / 5
    assert error_rates(["किताब है"], ["कताब है"])["wer"] == 1 / 2


@pytest.mark.parametrize("spec", [{}, {"method": "lora"}, {"train.freeze_layers": 0}])
def test_the_fast_path_has_the_loss_and_gradients_of_transformers(tiny_model, monkeypatch, spec):
    rows = [row | {"text": "the " * n + "cat"} for n, row in enumerate(ROWS[:3])]
    objective, codec, encoded = runs.prepared(tiny_model("whisper"), rows, spec | {"speech.language": "de"})
    examples, fast = encoded.examples[:], FastSeq2SeqPath(objective, keeps_states=True)
    prompt = "<|de|><|transcribe|><|notimestamps|>"
    labels = torch.tensor(
        [codec.model.tokenizer.encode(f"{prompt} the the cat</s>", add_special_tokens=False).ids]
    )
    logits = objective.network.eval()(features_of(rows[2:]), labels=labels).logits
    theirs = torch.nn.functional.cross_entropy(logits[0, 3:], labels[0, 3:], reduction="sum")
    calls, attend = [], few_queries._attend
    monkeypatch.setattr(
        few_queries, "_attend", lambda *given, **named: calls.append(1) or attend(*given, **named)
    )
    assert fast.loss(examples[2:]).item() == pytest.approx(theirs.item(), rel=1e-5) and len(calls) == 2
    assert max(training_differences(fast, examples)) < 1e-4


def test_a_frozen_encoder_hears_each_recording_once_for_the_same_weights(train, monkeypatch):
    heard, real = [], speech.samples_of
    monkeypatch.setattr(speech, "samples_of", lambda one: heard.append(one["sha256"]) or real(one))
    spec = {"train.batch_size": 4, "train.eval_every": 2, "eval.holdout": 0.34, "train.optimizer": "sgd"}
    fast = train(SPEECH, spec, data=ROWS)
    assert len(set(heard)) == 6 and len(heard) == 6 + 2  # The self-check gives two to the plain path.
    plain = train(SPEECH, spec | {"train.fast_path": False}, data=ROWS)
    assert len(heard) > 8 + 16 and runs.largest_difference(fast.weights, plain.weights) < 1e-6
    assert fast.result.metrics == pytest.approx(plain.result.metrics, rel=1e-5)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_plain_transformers_writes_the_same_transcripts(train, method):
    folder = train(SPEECH, {"method": method, "eval.holdout": 0, "speech.language": "de"}, data=ROWS).folder
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    assert transformers.AutoFeatureExtractor.from_pretrained(folder).feature_size == 80
    options = {} if method == "full" else {"language": "de", "max_length": 24}
    tokenizer, written = (
        transformers.AutoTokenizer.from_pretrained(folder),
        model.generate(features_of(ROWS[:3]), **options),
    )
    assert texts(folder) == [
        text.strip() for text in tokenizer.batch_decode(written, skip_special_tokens=True)
    ]


def test_the_language_is_the_models_own_guess_unless_it_is_given(tiny_model):
    folder = tiny_model("whisper")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    guess = transformers.AutoTokenizer.from_pretrained(folder).decode(
        model.detect_language(features_of(ROWS[:1]))
    )
    [found] = tunery.predict(folder, ROWS[:1]).predictions
    other = {"en": "de", "de": "en"}[found["language"]]
    assert guess == f"<|{found['language']}|>"
    assert texts(folder, ROWS[:1], speech={"language": found["language"]}) == [found["text"]]
    assert texts(folder, speech={"language": other}) != texts(folder) != texts(folder, speech={"beams": 3})
    with pytest.raises(tunery.InputError, match="The model knows no language 'fr'"):
        texts(folder, speech={"language": "fr"})


def test_training_takes_the_language_from_the_transcripts():
    english, german = (
        "the weather is fine today and we are going out",
        "das Wetter ist heute schön und wir gehen hinaus",
    )
    assert language_of_all(["zero", "one", "two", "seven", "nine"] * 20) == "en"
    assert language_of_all([german] * 30) == "de" and language_of_all([english, german] * 30) is None


def test_a_long_recording_is_transcribed_and_scored_in_pieces(tiny_model, tmp_path):
    parts = [tone("animal", 25), np.zeros(8000), tone("fruit", 20)]
    (tmp_path / "long.wav").write_bytes(recording(np.concatenate(parts)))
    [found] = tunery.predict(tiny_model("whisper"), tmp_path / "long.wav").predictions
    first, second = found["segments"]
    assert (found["audio"], found["seconds"], first["start"], second["end"]) == ("long.wav", 46, 0, 46)
    assert 25 < first["end"] == second["start"] < 26 and found["text"] == f"{first['text']} {second['text']}"
    rows = [{"audio": str(tmp_path / "long.wav"), "text": found["text"]}]
    assert tunery.evaluate(tiny_model("whisper"), rows).metrics["wer"] == 0
    with pytest.raises(tunery.InputError, match=r"Nothing is left to learn from.*long.wav has 46.0 s"):
        tunery.plan(rows, tiny_model("whisper"))


def test_a_transcript_cannot_hold_one_of_the_models_own_tokens(tiny_model):
    _, codec, encoded = runs.prepared(tiny_model("whisper"), [ROWS[0] | {"text": "a <|de|>"}])
    assert codec.text_of(encoded.examples[0].targets.tolist()) == "a <|de|>"


@pytest.mark.hub
def test_the_real_whisper_hears_a_real_digit(hub, shared_data, tmp_path):
    with zipfile.ZipFile(shared_data / "spoken-digits.zip") as archive:
        file = archive.extract("test/0_jackson_0.wav", tmp_path)
    [text] = texts("openai/whisper-tiny", [file], speech={"language": "en"})
    assert error_rates([text], ["zero"])["wer"] == 0
