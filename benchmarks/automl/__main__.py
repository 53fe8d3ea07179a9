"""Searches at equal wall time, side by side on cores of their own. Exits with 1 if a target is missed."""

import os
import queue
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import fmean

from benchmarks import reporting
from benchmarks.automl.tasks import METRICS, TASKS
from benchmarks.options import common_parser, positive
from benchmarks.processes import Json, Runner
from benchmarks.reporting import Verdict

PEER, USUAL = "Trainer", "bohb"
CONTENDERS = (PEER, USUAL, "hyperband", "bayesian", "random")
Results = dict[tuple[str, str, int], Json]


def main() -> int:
    parser = common_parser("benchmarks.automl", __doc__, TASKS)
    parser.set_defaults(threads=1)
    parser.add_argument("--seconds", type=positive, default=300, help="for each search")
    parser.add_argument("--seeds", type=positive, default=2)
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=(*CONTENDERS, "asha"))
    options = parser.parse_args()
    reporting.print_machine(options.threads)
    runs = list(product(options.contenders, options.names, range(options.seeds)))
    results = _run_all(runs, options.seconds, options.threads)
    for task in options.names:
        _print_scores(results, task, options.contenders, options.seeds)
    verdicts = [
        _against_the_peer(results, task, seed, options.seconds)
        for contender, task, seed in runs
        if contender == USUAL and PEER in options.contenders
    ]
    reporting.print_verdicts(verdicts)
    details = {" ".join(map(str, run)): result for run, result in results.items()}
    reporting.save("automl", verdicts, {"options": vars(options), "runs": details})
    return reporting.exit_status(verdicts)


def _run_all(runs: list[tuple[str, str, int]], seconds: int, threads: int) -> Results:
    cores, free = sorted(os.sched_getaffinity(0)), queue.SimpleQueue()
    for first in range(0, max(len(cores) - threads, 0) + 1, threads):
        free.put(cores[first : first + threads])

    def search(contender: str, task: str, seed: int) -> Json:
        job = {"contender": contender, "task": task, "seed": seed, "seconds": seconds, "cores": free.get()}
        try:
            result = Runner(threads).job(
                f"benchmarks.automl.{'peer' if contender == PEER else 'tunery'}_search", job
            )
        finally:
            free.put(job["cores"])
        reporting.progress(
            f"{contender}, {task}, seed {seed}: {result['trials']} trials, {result['leaders']}"
        )
        return result

    with ThreadPoolExecutor(free.qsize()) as pool:
        return dict(zip(runs, pool.map(search, *zip(*runs, strict=True)), strict=True))


def _print_scores(results: Results, task: str, contenders: list[str], seeds: int) -> None:
    def row(name: str, runs: list[Json], place: int) -> list[str]:
        leaders = [run["leaders"][place] for run in runs]
        return [
            name,
            ", ".join(f"{100 * one['test']:.1f}" for one in leaders),
            *(f"{100 * fmean(one[part] for one in leaders):.1f}" for part in ("test", "validation")),
            ", ".join(f"{one['seconds']:.0f}" for one in leaders),
            ", ".join(str(run["trials"] if place else 1) for run in runs),
        ]

    runs = {name: [results[name, task, seed] for seed in range(seeds)] for name in contenders}
    default = [row("default spec", runs[name], 0) for name in contenders if name != PEER][:1]
    header = [task, f"test {METRICS[task]}, %", "mean", "validation", "found after, s", "trials"]
    reporting.print_table(header, [*default, *(row(name, runs[name], -1) for name in contenders)])


def _against_the_peer(results: Results, task: str, seed: int, seconds: int) -> Verdict:
    goal = results[PEER, task, seed]["leaders"][-1]["test"]
    reached = next((one for one in results[USUAL, task, seed]["leaders"] if one["test"] >= goal), None)
    return Verdict(
        f"{task}, seed {seed}: time to the peer's {100 * goal:.1f}",
        f"{reached['seconds']:.0f} s" if reached else "never",
        f"{seconds / 3:.0f} s",
        bool(reached and reached["seconds"] <= seconds / 3),
    )


if __name__ == "__main__":
    raise SystemExit(main())
