"""What every quality check is given and gives back."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import Json, Runner
from benchmarks.reporting import Verdict

Findings = tuple[list[Verdict], Json]


@dataclass(frozen=True)
class Bench:
    runner: Runner
    seeds: int
    peers_only: bool

    def cli(self, *arguments: str | Path) -> Json:
        """The result of a `tunery` command, with its whole-process time."""
        program = Path(sys.executable).with_name("tunery")
        finished = self.runner.command([str(program), *map(str, arguments), "--json"])
        return {**json.loads(finished.stdout), "process_seconds": finished.seconds}
