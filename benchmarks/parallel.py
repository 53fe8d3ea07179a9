"""Each layout beside one process, and QLoRA beside LoRA, on real models. Exits with 1 on a miss."""

import os
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil

import tunery
from benchmarks import corpora, machine, reporting
from benchmarks.options import common_parser
from benchmarks.processes import OUT, Json, Runner
from benchmarks.reporting import Verdict

TOLERANCE = 1e-4
COMMON = {"device": "cpu", "train.dropout": 0, "train.max_length": 256, "train.keep_checkpoints": 0}
SHARED_RUN = COMMON | {"model": "openai-community/gpt2", "method": "full", "eval.holdout": 0}
SHARED_RUN |= {"train.max_steps": 8, "train.batch_size": 8, "train.micro_batch_tokens": 512}
LAYOUTS = {"one process": {}} | {
    axis: {"train.processes": 2, f"parallel.{axis}": 2} for axis in ("data", "shards", "tensor")
}
ADAPTED_RUN = COMMON | {"model": "smollm2-135m", "train.max_steps": 40, "train.batch_size": 8}
ADAPTED_RUN |= {"eval.holdout": 0.15, "train.eval_every": 40}


def run(job: Json, _: Path) -> Json:
    """One training run, in a process of its own."""
    events: list[tunery.Event] = []
    with _peaks_of_ranks() as peaks:
        rows = getattr(corpora, job["data"][0])(*job["data"][1:])[:400]
        result = tunery.train(
            rows, out=job["out"], spec=job["spec"], callbacks=[events.append], overwrite=True
        )
    steps = [event for event in events if event.kind == "step"]
    own = machine.peak_bytes(os.getpid())
    return {
        "losses": [step.loss for step in steps],
        "step_seconds": statistics.median(b.time - a.time for a, b in pairwise(steps)),
        "rank_bytes": max(peaks.values(), default=own),
        "all_bytes": own + sum(peaks.values()),
        "planned_bytes": next(event.memory_bytes for event in events if event.kind == "plan"),
        "result": result.model_dump(mode="json"),
    }


@contextmanager
def _peaks_of_ranks() -> Iterator[dict[int, int]]:
    """Of each descendant, read until it ends."""
    peaks: dict[int, int] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            for process in psutil.Process().children(recursive=True):
                with suppress(OSError, IndexError):
                    peaks[process.pid] = machine.peak_bytes(process.pid)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        done.set()


def _largest_difference(one: Path, other: Path) -> float:
    from safetensors.numpy import load_file

    ours, theirs = (load_file(folder / "model.safetensors") for folder in (one, other))
    return max(float(abs(ours[name] - theirs[name]).max()) for name in ours.keys() | theirs.keys())


def layouts(runner: Runner, runs: Json) -> Iterator[Verdict]:
    for name, layout in LAYOUTS.items():
        job = {"data": ["dolly"], "spec": SHARED_RUN | layout, "out": str(OUT / "parallel" / name)}
        found = runs[name] = runner.job("benchmarks.parallel", job)
        alone = runs["one process"]
        cost = (
            f"{found['step_seconds']:.2f} s a step, {found['rank_bytes'] / 1e9:.2f} GB in a process; in all "
            f"{found['all_bytes'] / 1e9:.2f} GB, planned {found['planned_bytes'] / 1e9:.2f}"
        )
        if name in ("shards", "tensor"):
            least = min(runs[whole]["rank_bytes"] for whole in ("one process", "data"))
            yield Verdict(name, cost, "less memory than a whole copy", found["rank_bytes"] < least)
        else:
            yield Verdict(name, cost)
        if layout:
            losses = max(abs(a - b) for a, b in zip(found["losses"], alone["losses"], strict=True))
            weights = _largest_difference(Path(job["out"]), Path(alone["result"]["model"]))
            differences = f"{losses:.1e} in a loss, {weights:.1e} in a weight"
            yield Verdict(
                f"{name}: difference", differences, str(TOLERANCE), max(losses, weights) < TOLERANCE
            )


def qlora(runner: Runner, runs: Json) -> Iterator[Verdict]:
    for method in ("lora", "qlora"):
        job = {"data": ["e2e", "devset"], "spec": ADAPTED_RUN | {"method": method}}
        found = runs[method] = runner.job(
            "benchmarks.parallel", job | {"out": str(OUT / "parallel" / method)}
        )
        before, after = (found["result"][when]["loss"] for when in ("metrics_before", "metrics"))
        measured = (
            f"loss {before:.3f} to {after:.4f}; {found['step_seconds']:.2f} s a step; "
            f"{found['rank_bytes'] / 1e9:.2f} GB, planned {found['planned_bytes'] / 1e9:.2f}"
        )
        yield Verdict(method, measured, "learns", after < before)
    share = _frozen_share(found["result"]["spec"]["model"])
    yield Verdict("qlora: frozen layers", f"{share:.1%} of fp32", "under a third", share < 1 / 3)
    merged = tunery.export(
        found["result"]["model"], format="hf", out=OUT / "parallel" / "merged", overwrite=True
    )
    scored = tunery.evaluate(merged.model, corpora.e2e("devset")[:400], spec={"compare.replies": 0}).metrics[
        "loss"
    ]
    yield Verdict("qlora: exported", f"loss {scored:.4f}", "as trained", abs(scored - after) < 10 * TOLERANCE)


def _frozen_share(model: str) -> float:
    import torch

    from tunery.engine import four_bit, placing, weights
    from tunery.engine.source import open_source

    network = weights.load(open_source(model), "CausalLM", [], torch.float32, new_head=False).network
    layers = placing.layers_of(network.requires_grad_(False))
    whole = sum(weight.nbytes for weight in layers.parameters())
    four_bit.move_packed(network, torch.device("cpu"), torch.float32)
    return sum(weight.nbytes for weight in layers.parameters()) / whole


def main() -> int:
    checks = {"layouts": layouts, "qlora": qlora}
    options = common_parser("benchmarks.parallel", __doc__, checks).parse_args()
    reporting.print_machine(options.threads)
    verdicts, runs = [], {}
    for name in options.names:
        for verdict in checks[name](Runner(options.threads), runs):
            reporting.progress(f"{verdict.what}: {verdict.measured}")
            verdicts.append(verdict)
    reporting.print_verdicts(verdicts)
    reporting.save("parallel", verdicts, {"runs": runs})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
