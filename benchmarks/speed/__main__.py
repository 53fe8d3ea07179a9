"""Times tunery against Trainer and TRL. Exits with 1 if a target, which only a CPU has, is missed."""

import argparse
from dataclasses import asdict, replace

from huggingface_hub import snapshot_download

from benchmarks import reporting
from benchmarks.options import peer_parser, positive
from benchmarks.processes import Runner
from benchmarks.speed import flops, sampling, summary
from benchmarks.speed.contest import Contest
from benchmarks.speed.workloads import WORKLOADS


def parse_options() -> argparse.Namespace:
    parser = peer_parser("benchmarks.speed", __doc__, WORKLOADS)
    parser.add_argument("--repeats", type=positive, default=3, help="runs of tunery and of the peer's best")
    parser.add_argument("--steps", type=positive, help="timed steps, in place of each workload's own number")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="for every contender")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for every contender")
    return parser.parse_args()


def measure_peak(runner: Runner, precision: str) -> float:
    job = {"precision": precision, "device": runner.device}
    peaks = runner.job("benchmarks.speed.matmul_peak", job)["flops_per_second"]
    figures = ", ".join(f"{name} {peak / 1e9:.0f}" for name, peak in peaks.items())
    print(f"Matrix-multiply peak in {precision}, in GFLOP/s: {figures}. {flops.FORMULA}\n")
    return float(max(peaks.values()))


def main() -> int:
    options = parse_options()
    runner = Runner(options.threads, options.reuse_peers, options.device)
    reporting.print_machine(options.threads)
    peak = measure_peak(runner, options.precision)
    print(summary.LEGEND, end="\n\n")
    verdicts = []
    for name in options.names:
        workload = replace(WORKLOADS[name], timed_steps=options.steps or WORKLOADS[name].timed_steps)
        reporting.progress(workload.title)
        # Otherwise the first contender's time would include the download.
        snapshot_download(workload.model, allow_patterns=["model.safetensors"])
        contest = Contest(workload, sampling.draw(workload), options.precision, runner)
        outcome = contest.run(options.repeats, options.peers_only)
        summary.print_runs(contest, outcome, peak)
        judged = summary.judge(contest, outcome)
        details = {"options": vars(options), "peak_flops_per_second": peak, **asdict(outcome)}
        reporting.save(f"speed-{name}-{options.device}-{options.precision}", judged, details)
        verdicts += judged
    if verdicts:
        reporting.print_verdicts(verdicts)
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
