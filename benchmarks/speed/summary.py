"""Turns the runs of one workload into a table and verdicts."""

from statistics import median

from benchmarks.processes import Json
from benchmarks.reporting import Verdict, print_table
from benchmarks.speed.contest import Contest, Outcome
from benchmarks.speed.flops import cost_of

LEGEND = (
    "Figures are medians over the runs. Every contender is timed on one pass over the same rows, and the "
    'loss is the mean of its first pass over them. tunery warms up for a whole pass, so "at equal steps" '
    "is its whole-process time less the warm-up steps that the peer does not take."
)


def median_of(runs: list[Json], key: str) -> float:
    return float(median(run[key] for run in runs))


def print_runs(contest: Contest, outcome: Outcome, peak_flops: float) -> None:
    workload, sample = contest.workload, contest.sample
    cost = cost_of(workload)
    head_flops = cost.per_supervised_token * sum(row.supervised_tokens for row in sample.timed)

    def cells(contender: str, runs: list[Json]) -> list[str]:
        flops = cost.per_computed_token * median_of(runs, "computed_tokens") + head_flops
        rates = [run["rate"] for run in runs]
        return [
            contender + (" (reused)" if any(run.get("reused") for run in runs) else ""),
            str(len(runs)),
            f"{median(rates):.1f}" + (f" ({min(rates):.1f} to {max(rates):.1f})" if len(runs) > 1 else ""),
            f"{median_of(runs, 'process_seconds'):.0f} s for {runs[0]['steps']} steps",
            f"{median(run['process_seconds'] - run['extra_warm_up_seconds'] for run in runs):.0f} s",
            f"{median_of(runs, 'peak_bytes') / 1e9:.2f} GB",
            f"{median_of(runs, 'loss'):.3f}",
            f"{flops / median_of(runs, 'timed_seconds') / peak_flops:.0%}",
        ]

    header = ["contender", "runs", f"{workload.unit}/s", "whole process", "at equal steps", "peak memory"]
    header += ["loss", "share of peak"]
    rows = [
        cells(f"{workload.peer}, {name}" + (" **(best)**" if name == outcome.best_setting else ""), runs)
        for name, runs in outcome.peer_runs.items()
    ]
    for name in outcome.over_memory_cap:
        rows.append([f"{workload.peer}, {name}", "0", "", "", "", "over the cap", "", ""])
    if outcome.tunery_runs:
        fast = all(run["fast_path"] for run in outcome.tunery_runs)
        rows.append(cells("tunery" if fast else "tunery, on the plain path", outcome.tunery_runs))
    print(f"### {workload.title}, {contest.precision}\n")
    print(
        f"Timed steps: {workload.timed_steps}, with {len(sample.timed)} rows and {sample.tokens:,} tokens.\n"
    )
    print_table(header, rows)


def judge(contest: Contest, outcome: Outcome) -> list[Verdict]:
    if not outcome.tunery_runs:
        return []
    workload, best = contest.workload, outcome.peer_runs[outcome.best_setting]
    ratio = median_of(outcome.tunery_runs, "rate") / median_of(best, "rate")
    share = median_of(outcome.tunery_runs, "peak_bytes") / median_of(best, "peak_bytes")
    verdicts = [
        Verdict(
            f"{workload.title}: rate against {workload.peer}'s best",
            f"{ratio:.2f}×",
            f"at least {workload.target_ratio:g}×",
            ratio >= workload.target_ratio,
        ),
        Verdict(
            f"{workload.title}: memory against {workload.peer}'s best",
            f"{share:.0%}",
            f"at most {workload.target_memory_share:.0%}",
            share <= workload.target_memory_share,
        ),
    ]
    return verdicts if contest.runner.device == "cpu" else [Verdict(v.what, v.measured) for v in verdicts]
