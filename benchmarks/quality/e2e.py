"""A small chat model tuned on E2E: does it describe the restaurant that it was given, and then stop?"""

import random

from benchmarks import corpora
from benchmarks.corpora import Record
from benchmarks.quality.bench import Bench, Findings
from benchmarks.reporting import Verdict

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAIN_ROWS = 300
TEST_ROWS = 20
TARGET_NAMED = 18


def input_of(record: Record) -> str:
    return str(record["messages"][0]["content"])


def restaurant_of(record: Record) -> str:
    return input_of(record).split("name[", 1)[1].split("]", 1)[0]


def describes(text: str, record: Record) -> bool:
    # An echo of the input names the restaurant too, so the slot syntax must be gone.
    return restaurant_of(record).lower() in text.lower() and "[" not in text


def check(bench: Bench) -> Findings:
    if bench.peers_only:
        return [], {}
    train = random.Random(0).sample(corpora.e2e("devset"), TRAIN_ROWS)
    seen = {input_of(row) for row in train}
    unseen = [row for row in corpora.e2e("testset_w_refs") if input_of(row) not in seen]
    test = [{"messages": row["messages"][:1]} for row in random.Random(0).sample(unseen, TEST_ROWS)]
    job = {"model": MODEL, "train": train, "test": test, "spec": {}}
    run = bench.runner.job("benchmarks.quality.tunery_run", job)
    answers = run["predictions"]
    stopped = sum(answer["finish_reason"] == "stop" for answer in answers)
    named = sum(describes(answer["text"], row) for answer, row in zip(answers, test, strict=True))
    verdicts = [
        Verdict(
            "E2E: answers that stop by themselves", f"{stopped} of {TEST_ROWS}", "all", stopped == TEST_ROWS
        ),
        Verdict(
            "E2E: answers that name the restaurant in prose",
            f"{named} of {TEST_ROWS}",
            f"at least {TARGET_NAMED}",
            named >= TARGET_NAMED,
        ),
        Verdict("E2E: training and predicting", f"{run['process_seconds']:.0f} s"),
    ]
    return verdicts, {"inputs": [input_of(row) for row in test], **run}
