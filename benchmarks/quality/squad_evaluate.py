"""`tunery evaluate` on a published model, against the scores of a separate script."""

from benchmarks import corpora
from benchmarks.quality.bench import Bench, Findings
from benchmarks.reporting import Verdict

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
EXPECTED = {"exact_match": 0.700, "f1": 0.815}
TOLERANCE = 0.005


def check(bench: Bench) -> Findings:
    if bench.peers_only:
        return [], {}
    result = bench.cli("evaluate", MODEL, corpora.data_file("squad/dev.json"))
    verdicts = [
        Verdict(
            f"SQuAD, a published DistilBERT: {metric}",
            f"{result['metrics'][metric]:.4f}",
            f"{expected:.3f} ± {TOLERANCE}",
            abs(result["metrics"][metric] - expected) <= TOLERANCE,
        )
        for metric, expected in EXPECTED.items()
    ]
    return verdicts, {"evaluate": result}
