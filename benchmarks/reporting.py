"""Markdown for people on stdout, progress on stderr, and JSON on disk."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from benchmarks import machine
from benchmarks.processes import OUT, Json


@dataclass(frozen=True)
class Verdict:
    """One measured figure. `met` is None where there is no target, or too little to judge it by."""

    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def print_machine(threads: int) -> None:
    facts = ", ".join(f"{name} {value}" for name, value in machine.describe().items())
    print(f"{threads} threads, {facts}\n", flush=True)


def print_verdicts(verdicts: Sequence[Verdict]) -> None:
    words = {True: "met", False: "**missed**", None: ""}
    rows = [[verdict.what, verdict.measured, verdict.target, words[verdict.met]] for verdict in verdicts]
    print_table(["what", "measured", "target", "result"], rows)


def save(name: str, verdicts: Sequence[Verdict], details: Json) -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    report = {"machine": machine.describe(), "verdicts": [asdict(v) for v in verdicts], **details}
    (OUT / f"{name}.json").write_text(json.dumps(report, indent=2))


def exit_status(verdicts: Sequence[Verdict]) -> int:
    return int(any(verdict.met is False for verdict in verdicts))
