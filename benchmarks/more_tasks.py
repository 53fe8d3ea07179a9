"""The scores of speech, text to text, several labels and numbers on real data, with no settings.

python -m benchmarks.more_tasks [digits] [e2e] [labels] [numbers]
"""

import csv
import io
import json
import re
import sys
import time
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import tunery

DATA, OUT = Path(__file__).parents[2] / "shared/data", Path("out/bench/more-tasks")


def trained(name, data, model=None, **spec):
    began = time.process_time()
    result = tunery.train(data, model, out=OUT / name, spec=spec, overwrite=True)
    print(f"{name}: {result.steps} steps on {result.train_examples}, {time.process_time() - began:.0f} CPU-s")
    return result


def digits():
    """Beside transformers' own transcripts, scored by jiwer after each of Whisper's two normalisers."""
    import jiwer
    import soundfile
    import soxr
    import transformers
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    source, english = DATA / "spoken-digits.zip", {"speech.language": "en"}
    with zipfile.ZipFile(source) as archive:
        rows = list(csv.reader(io.StringIO(archive.read("test/metadata.csv").decode())))[1:]
        sounds = [
            soundfile.read(io.BytesIO(archive.read(f"test/{name}")), dtype="float32") for name, _ in rows
        ]
    for model in ("openai/whisper-tiny", trained("digits", source, "openai/whisper-tiny").model):
        network = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(model)
        processor, texts = transformers.AutoProcessor.from_pretrained(model), []
        for start in range(0, len(sounds), 8):
            samples = [soxr.resample(sound, rate, 16_000) for sound, rate in sounds[start : start + 8]]
            features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
            written = network.generate(features, language="en", max_new_tokens=40)
            texts += processor.batch_decode(written, skip_special_tokens=True)
        print(f"  {model}: {tunery.evaluate(model, source, spec=english).metrics}")
        for plain in (BasicTextNormalizer(), EnglishTextNormalizer({})):
            theirs = jiwer.wer([plain(text) for _, text in rows], list(map(plain, texts)))
            print(f"    transformers and jiwer, {type(plain).__name__}: {theirs:.4f}")


def e2e():
    """Every fifth input of the test file, after half an epoch on its others or on the other file."""
    from rouge_score.rouge_scorer import RougeScorer

    rows, references = e2e_rows("testset_w_refs.csv"), defaultdict(list)
    for source, target in rows:
        references[source].append(target)
    unseen, base, half = list(references)[::5], "google/flan-t5-small", {"epochs": 0.5}
    others = [{"source": source, "target": target} for source, target in rows if source not in unseen]
    assert not {source for source, _ in e2e_rows("devset.csv")} & set(unseen)

    def scores(model, prefix=""):
        found = tunery.predict(model, [{"source": one} for one in unseen], spec={"seq2seq.prefix": prefix})
        score, pairs = RougeScorer(["rougeL"]).score_multi, zip(unseen, found.predictions, strict=True)
        return np.array([score(references[source], one["text"])["rougeL"].fmeasure for source, one in pairs])

    tuned = {
        "tuned on the same file": scores(trained("e2e-same", others, base, train=half).model),
        "tuned on the other": scores(trained("e2e", DATA / "e2e-nlg/devset.csv", base, train=half).model),
    }
    untuned = scores(base)
    asked = scores(base, "Describe this restaurant in a sentence: ")
    print(f"  untuned, {len(unseen)} inputs: ROUGE-L {untuned.mean():.3f}")
    for name, own in {"untuned, with an instruction": asked, **tuned}.items():
        margin = 1.96 * (own - untuned).std(ddof=1) / np.sqrt(len(own))
        print(f"  {name}: {own.mean():.3f}, a gain of {(own - untuned).mean():.3f} ± {margin:.3f}")


def labels():
    """What a text says of a restaurant, such as food[Italian]. Some writers left a fact out."""

    def records(name):
        facts = r"(?:area|eatType|familyFriendly|food|priceRange|customer rating)\[[^]]*\]"
        return [{"text": text, "labels": re.findall(facts, source)} for source, text in e2e_rows(name)]

    rows = records("testset_w_refs.csv")
    # The references of an input follow each other, so blocks keep most of them on one side.
    train, test = (
        [row for n, row in enumerate(rows) if (n // 100 % 5 == 0) == is_test] for is_test in (0, 1)
    )
    model = trained("labels", train).model
    for thresholds in (None, 0.5):
        metrics = tunery.evaluate(model, test, spec={"multi_label.thresholds": thresholds}).metrics
        print(f"  thresholds {thresholds or 'as chosen'}, {len(test)} rows: {metrics}")


def numbers():
    """The calculations that a GSM8K problem's solution has, from the question alone."""
    problems = map(json.loads, (DATA / "gsm8k/test.jsonl").read_text().splitlines())
    rows = [{"text": one["question"], "value": one["answer"].count("<<")} for one in problems]
    model, test = trained("numbers", rows[:1000]).model, rows[1000:]
    print(f"  {len(test)} rows: {tunery.evaluate(model, test).metrics}")


def e2e_rows(name):
    with (DATA / "e2e-nlg" / name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


if __name__ == "__main__":
    for name in sys.argv[1:] or ("digits", "e2e", "labels", "numbers"):
        globals()[name]()
