"""Measures the server's overhead, its cost at scale, and a storm of faults. Exits with 1 on a miss."""

import os
import tempfile
from pathlib import Path

from benchmarks import reporting
from benchmarks.options import common_parser
from benchmarks.service import costs, scale, storms

CHECKS = {
    "overhead": costs.overhead,
    "cancel": costs.cancel,
    "transfer": costs.transfer,
    "scale": scale.scale,
    "faults": storms.faults,
}


def main() -> int:
    options = common_parser("benchmarks.service", __doc__, CHECKS).parse_args()
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    reporting.print_machine(options.threads)
    verdicts = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            for verdict in CHECKS[name](Path(scratch)):
                reporting.progress(f"{verdict.what}: {verdict.measured}")
                verdicts.append(verdict)
    reporting.print_verdicts(verdicts)
    reporting.save("service", verdicts, {})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
