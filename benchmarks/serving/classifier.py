"""One ONNX classifier behind tunery and behind Triton, and in a bare loop."""

import random
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import corpora
from benchmarks.reporting import Verdict, progress
from benchmarks.serving.load import Load, Tally
from benchmarks.shrinking.checks import Maker
from tests import services
from tests.serving.running import Command

# Rounds, and the seconds of each. They are as short as the load allows, because the machine's speed drifts.
CONNECTIONS, SCREENING_SECONDS = {1: (30, 1), 32: (3, 8)}, 3
BARE_TEXTS, BARE_SIZES = 384, {"unsorted": [1, 2, 4, 8, 16, 32], "sorted": [16, 32]}
LEAST_SHARE_OF_BARE = 0.85


@dataclass(frozen=True)
class TritonSetting:
    instances: int
    batch: int
    delay_microseconds: int = 0

    def __str__(self) -> str:
        return f"{self.instances} × batch {self.batch}, delay {self.delay_microseconds} µs"

    def config(self) -> str:
        return f"""backend: "python" max_batch_size: {self.batch}
            input [{{ name: "text" data_type: TYPE_STRING dims: [1] }}]
            output [{{ name: "label" data_type: TYPE_STRING dims: [1] }}]
            instance_group [{{ kind: KIND_CPU count: {self.instances} }}]
            dynamic_batching {{ max_queue_delay_microseconds: {self.delay_microseconds} }}"""


TRITON_SETTINGS = [
    *(TritonSetting(instances, batch) for instances in (1, 2) for batch in (4, 32)),
    TritonSetting(1, 8, 1000),
]


class _Triton(services.Triton):
    threads = 1

    def command(self) -> Any:
        words, variables = super().command()
        return words, variables | {"OMP_NUM_THREADS": str(self.threads), "TOKENIZERS_PARALLELISM": "false"}


def sentences() -> list[str]:
    texts = [row["text"] for row in corpora.banking77("test")]
    return random.Random(0).sample(texts, len(texts))


def exported(make: Maker, precision: str) -> Path:
    """A version's folder, as Triton's Python backend takes it."""
    source, _ = make(
        "banking77-distilbert", "train", corpora.data_file("banking77/train.csv"), "--model", "distilbert"
    )
    flags = ["--format", "triton", "--precision", precision, "--set", "triton.backend=python"]
    return make(f"banking77-served-{precision}", "export", source, *flags)[0] / "model/1"


@contextmanager
def tunery_serving(model: Path | str, threads: int) -> Iterator[Command]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Command(Path(scratch), f"model={model}", "--threads", threads, "--device", "cpu") as served,
    ):
        yield served


def load_on(served: Command) -> Load:
    return Load(int(served.address.rpartition(":")[2]), sentences())


@contextmanager
def _triton_serving(folder: Path, setting: TritonSetting, threads: int) -> Iterator[Load]:
    with tempfile.TemporaryDirectory() as repository:
        (version := Path(repository, "model/1")).mkdir(parents=True)
        for file in (file for file in folder.iterdir() if file.name != "model.py"):
            (version / file.name).symlink_to(file)
        shutil.copy(Path(__file__).with_name("plain_model.py"), version / "model.py")
        (version.parent / "config.pbtxt").write_text(setting.config())
        triton = _Triton(repository)
        triton.threads = max(threads // setting.instances, 1)
        with triton:
            (load := Load(triton.port, sentences())).closed(8, 1)
            yield load


def contest(make: Maker, precision: str) -> Iterator[Verdict]:
    folder, threads = exported(make, precision), make.runner.threads
    screened: dict[int, dict[TritonSetting, Tally]] = {count: {} for count in CONNECTIONS}
    for setting in TRITON_SETTINGS:
        with _triton_serving(folder, setting, threads) as load:
            for count in CONNECTIONS:
                tally = screened[count][setting] = load.closed(count, SCREENING_SECONDS)
                progress(f"  Triton, {setting}, {count} connections: {_figures([tally])}")
    for count in CONNECTIONS:
        best = max(screened[count], key=lambda setting: screened[count][setting].rate)
        yield from _side_by_side(make, folder, best, count, f"{precision}, {count} connections")


def _side_by_side(
    make: Maker, folder: Path, setting: TritonSetting, count: int, title: str
) -> Iterator[Verdict]:
    ours, theirs, bare = list[Tally](), list[Tally](), []
    job = {"folder": str(folder), "texts": sentences()[:BARE_TEXTS], **BARE_SIZES}
    with ExitStack() as stack:
        triton = stack.enter_context(_triton_serving(folder, setting, make.runner.threads))
        tunery = load_on(stack.enter_context(tunery_serving(folder, make.runner.threads)))
        tunery.closed(8, 1)
        rounds, seconds = CONNECTIONS[count]
        for _ in range(rounds):
            theirs.append(triton.closed(count, seconds))
            ours.append(tunery.closed(count, seconds))
            if count > 1:
                bare.append(rates := make.runner.job("benchmarks.serving.plain_model", job))
                job |= {order: [int(max(rates[order], key=rates[order].get))] for order in BARE_SIZES}
    if any(tally.statuses.keys() != {200} for tally in ours + theirs):
        raise RuntimeError(f"Some requests failed: {[tally.statuses for tally in ours + theirs]}")
    labels, others = Tally.of_all(ours).labels(), Tally.of_all(theirs).labels()
    same = [labels[number] == others[number] for number in labels.keys() & others.keys()]
    yield Verdict(f"{title}: Triton ({setting})", _figures(theirs))
    yield Verdict(f"{title}: the same label from both", f"{sum(same)} of {len(same)}")
    is_level = _rate(ours) >= _rate(theirs) and _slowest(ours) <= _slowest(theirs)
    yield Verdict(f"{title}: tunery", _figures(ours), "both as good as Triton's", is_level)
    for order in BARE_SIZES if bare else ():
        rate = median(max(rates[order].values()) for rates in bare)
        what = f"{title}: against a bare loop, {order}, at batch {job[order][0]}"
        share = _rate(ours) / rate
        target = (
            (f"at least {LEAST_SHARE_OF_BARE:.0%}", share >= LEAST_SHARE_OF_BARE)
            if order == "unsorted"
            else ()
        )
        yield Verdict(what, f"{share:.0%} of {rate:.0f}/s", *target)


def _rate(tallies: list[Tally]) -> float:
    return Tally.of_all(tallies).rate


def _slowest(tallies: list[Tally]) -> float:
    return Tally.of_all(tallies).milliseconds(99)


def _figures(tallies: list[Tally]) -> str:
    return f"{_rate(tallies):.1f}/s, 99% within {_slowest(tallies):.1f} ms"
