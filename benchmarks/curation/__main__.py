"""Measures `data curate`: the copies that it finds, its speed beside datatrove, and its growth."""

import sys
import tempfile
from pathlib import Path

from benchmarks import options, reporting
from benchmarks.curation import recall, timing


def main() -> int:
    parser = options.common_parser("benchmarks.curation", __doc__, ("recall", "speed", "growth"))
    parser.add_argument("--peer-python", help="the interpreter of an environment that has datatrove")
    parser.add_argument("--megabytes", type=options.positive, default=20, help="of the corpus for speed")
    parser.add_argument(
        "--grow-from", type=options.positive, default=50, help="megabytes, and ten times that"
    )
    given = parser.parse_args()
    if "speed" in given.names and not given.peer_python:
        parser.error("speed needs --peer-python. `make bench-curation` installs datatrove and names it.")
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        if "recall" in given.names:
            verdicts += recall.run(Path(folder))
        if "speed" in given.names:
            verdicts += timing.speed(Path(folder), given.megabytes, given.threads, given.peer_python)
        if "growth" in given.names:
            verdicts += timing.growth(Path(folder), given.grow_from, given.threads)
    reporting.print_machine(given.threads)
    reporting.print_verdicts(verdicts)
    reporting.save("curation", verdicts, {})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    sys.exit(main())
