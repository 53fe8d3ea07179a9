"""Prunes, retrains and exports real models, on the CPU. Exits with 1 if a target is missed."""

from benchmarks import reporting
from benchmarks.options import common_parser
from benchmarks.processes import Runner
from benchmarks.shrinking import checks

CHECKS = {
    "squad": checks.squad,
    "calibrated": checks.calibrated,
    "banking77": checks.banking77,
    "smollm": checks.smollm,
}


def main() -> int:
    parser = common_parser("benchmarks.shrinking", __doc__, CHECKS)
    parser.add_argument("--reuse", action="store_true", help="measure the models saved in out/bench again")
    options = parser.parse_args()
    reporting.print_machine(options.threads)
    verdicts = []
    for name in options.names:
        reporting.progress(name)
        verdicts += (found := list(CHECKS[name](checks.Maker(Runner(options.threads), options.reuse))))
        reporting.print_verdicts(found)
        reporting.save(f"shrinking-{name}", found, {"options": vars(options)})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
