"""Serves real models on the CPU, beside the peers. Exits with 1 if a target is missed."""

from functools import partial

from benchmarks import reporting
from benchmarks.options import common_parser
from benchmarks.processes import Runner
from benchmarks.serving import chat, classifier, overload
from benchmarks.shrinking.checks import Maker

CHECKS = {
    "fp32": partial(classifier.contest, precision="fp32"),
    "int8": partial(classifier.contest, precision="int8"),
    "overload": overload.run,
    "chat": chat.run,
}


def main() -> int:
    parser = common_parser("benchmarks.serving", __doc__, CHECKS)
    parser.add_argument("--reuse", action="store_true", help="serve the models saved in out/bench")
    options = parser.parse_args()
    reporting.print_machine(options.threads)
    verdicts = []
    for name in options.names:
        reporting.progress(name)
        verdicts += (found := list(CHECKS[name](Maker(Runner(options.threads), options.reuse))))
        reporting.print_verdicts(found)
        reporting.save(f"serving-{name}", found, {"options": vars(options)})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
