"""Each model is made by a `tunery` command, and timed by a script that knows nothing of tunery."""

import json
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import corpora
from benchmarks.processes import OUT, Json, Runner
from benchmarks.reporting import Verdict

SQUAD_MODEL, SMOLLM = (
    "distilbert/distilbert-base-cased-distilled-squad",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
DOLLY_ROWS, PROMPTS = 700, 10


@dataclass(frozen=True)
class Maker:
    runner: Runner
    reuse: bool

    def __call__(self, name: str, *words: str | Path) -> tuple[Path, Json]:
        """The folder that the command writes, and its result."""
        folder = OUT / name
        if not (self.reuse and (folder / "tunery.json").exists()):
            command = [sys.executable, "-m", "tunery", *words, "--out", folder, "--overwrite"]
            self.runner.command([*map(str, command)])
        info = json.loads((folder / "tunery.json").read_text())
        return folder, info.get("report") or info["result"]

    def speed(
        self, what: str, source: str | Path, graph: Path, texts: list[list[str]], least: float | None
    ) -> Verdict:
        job = {"source": str(source), "graph": str(graph), "texts": texts}
        times = self.runner.job("benchmarks.shrinking.latency", job)
        ratio = times["eager"] / times["onnx"]
        figures = f"{ratio:.1f}× ({times['onnx']:.1f} against {times['eager']:.1f} ms)"
        what += ": speed at batch 1, against PyTorch eager"
        return (
            Verdict(what, figures, f"at least {least}×", ratio >= least) if least else Verdict(what, figures)
        )


def _loss(what: str, result: Json, most: float | None) -> Verdict:
    before, after = (result[side][result["metric"]] for side in ("source_metrics", "metrics"))
    figures = f"{result['drop']:.2f} points ({before:.4f} to {after:.4f})"
    what += f": {result['metric']} lost"
    return (
        Verdict(what, figures, f"at most {most}", result["drop"] <= most) if most else Verdict(what, figures)
    )


def _squad_export(make: Maker, what: str, graph: str, least: float | None, *flags: str) -> Iterator[Verdict]:
    data = corpora.data_file("squad/dev.json")
    folder, result = make(
        f"squad-{what}", "export", SQUAD_MODEL, "--precision", "int8", "--eval", data, *flags
    )
    for trial in result["trials"]:
        yield Verdict(
            f"SQuAD, {trial['recipe']}", f"{trial['drop']:.2f} points; outputs {trial['difference']:.2f}"
        )
    yield _loss(f"SQuAD, {what} int8", result, 1)
    texts = [[row["question"], row["context"]] for row in corpora.squad("dev")[::30]]
    yield make.speed(f"SQuAD, {what} int8", SQUAD_MODEL, folder / graph, texts, least)


def squad(make: Maker) -> Iterator[Verdict]:
    return _squad_export(make, "dynamic", "model.onnx", 2)


def calibrated(make: Maker) -> Iterator[Verdict]:
    """The ONNX that a TensorRT engine is built from."""
    flags = ["--format", "tensorrt", "--calibration", str(corpora.data_file("squad/train.json"))]
    return _squad_export(make, "calibrated", "model/1/model.onnx", None, *flags)


def banking77(make: Maker) -> Iterator[Verdict]:
    train, test = (corpora.data_file(f"banking77/{split}.csv") for split in ("train", "test"))
    source, _ = make("banking77-distilbert", "train", train, "--model", "distilbert")
    folder, result = make("banking77-optimized", "optimize", source, train, "--eval", test)
    for one in (result["source"], *result["candidates"]):
        yield Verdict(
            f"Banking77, {one['name']}",
            f"{one['score']:.4f} on the rows that chose; {one['bytes'] / 1e6:.0f} MB",
        )
    what = f"Banking77, {result['chosen']['name']}"
    yield _loss(what, result, 1)
    sizes = [
        (source / "model.safetensors").stat().st_size,
        sum(one.stat().st_size for one in folder.iterdir()),
    ]
    yield Verdict(
        f"{what}: size", f"{sizes[0] / sizes[1]:.1f}× smaller", "at least 4×", sizes[0] >= 4 * sizes[1]
    )
    texts = [[row["text"]] for row in corpora.banking77("test")[::15]]
    yield make.speed(what, source, folder / "model.onnx", texts, 6)


def smollm(make: Maker) -> Iterator[Verdict]:
    rows, generator = corpora.dolly(), random.Random(0)
    test_rows = generator.sample(rows, 300)[-60:]
    train_rows = generator.sample([row for row in rows if row not in test_rows], DOLLY_ROWS)
    OUT.mkdir(parents=True, exist_ok=True)
    train, test = OUT / "dolly-train.jsonl", OUT / "dolly-test.jsonl"
    for file, part in ((train, train_rows), (test, test_rows)):
        file.write_text("".join(json.dumps(row) + "\n" for row in part))
    settings = ["--eval", test, "--set", "prune.size=0.8", "--set", "max_length=256"]
    pruned, cut = make("smollm-pruned", "prune", SMOLLM, train, *settings)
    # With one evaluation, the test rows have no checkpoint to pick.
    settings = ["--eval", test, "--set", "train.max_length=256", "--set", "train.eval_every=1000"]
    settings += ["--set", "train.epochs=1"]
    retrained, recovered = make("smollm-retrained", "retrain", pruned, train, *settings)
    fewer, shape = 1 - cut["after"]["parameters"] / cut["before"]["parameters"], cut["after"]
    figures = f"{fewer:.1%}: {shape['layers']} layers, {shape['channels']} channels, {shape['heads']} heads"
    yield Verdict("SmolLM2-135M: fewer parameters", figures, "at least 20%", fewer >= 0.2)
    losses = (cut["metrics_before"]["loss"], cut["metrics"]["loss"], recovered["metrics"]["loss"])
    yield Verdict(
        "SmolLM2-135M: loss whole, pruned and retrained", ", ".join(f"{loss:.3f}" for loss in losses)
    )

    folder, _ = make("smollm-gguf", "export", retrained, "--format", "gguf")
    prompts = sorted((row["messages"][:1] for row in test_rows), key=lambda one: len(one[0]["content"]))
    job = {"source": str(retrained), "file": str(folder / "model.gguf"), "prompts": prompts[::3][:PROMPTS]}
    same = make.runner.job("benchmarks.shrinking.llama_parity", job)
    for name in ("token ids", "greedy text"):
        yield Verdict(
            f"Its GGUF in f16: llama.cpp's {name}",
            f"the same for {same[name]} of {PROMPTS}",
            "all",
            same[name] == PROMPTS,
        )
    yield Verdict(
        "Its greedy text, against transformers with the weights rounded to f16",
        f"the same for {same['rounded']} of {PROMPTS}",
    )
    for gap in same["gaps"]:
        yield Verdict("Where the texts part, the gap between the two best logits", f"{gap:.4f}")
