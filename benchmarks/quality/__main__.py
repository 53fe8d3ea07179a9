"""Checks what tunery's models score, on the CPU. Exits with 1 if a target is missed."""

from collections.abc import Callable

from benchmarks import reporting
from benchmarks.options import peer_parser, positive
from benchmarks.processes import Runner
from benchmarks.quality import banking77, e2e, parity, squad_evaluate
from benchmarks.quality.bench import Bench, Findings

CHECKS: dict[str, Callable[[Bench], Findings]] = {
    "banking77": banking77.check,
    "squad-evaluate": squad_evaluate.check,
    "squad-train": lambda bench: parity.compare(parity.squad_comparison(), bench),
    "wnut17": lambda bench: parity.compare(parity.wnut17_comparison(), bench),
    "e2e": e2e.check,
}


def main() -> int:
    parser = peer_parser("benchmarks.quality", __doc__, CHECKS)
    parser.add_argument(
        "--seeds", type=positive, default=3, help="runs of each side in squad-train and wnut17"
    )
    options = parser.parse_args()
    bench = Bench(Runner(options.threads, options.reuse_peers), options.seeds, options.peers_only)
    reporting.print_machine(options.threads)
    verdicts = []
    for name in options.names:
        reporting.progress(name)
        found, details = CHECKS[name](bench)
        if found:
            reporting.print_verdicts(found)
            reporting.save(f"quality-{name}", found, {"options": vars(options), **details})
        verdicts += found
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
