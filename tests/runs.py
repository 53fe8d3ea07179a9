"""Short training runs, and the parts of one."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file

import tunery
from tests import toy_data
from tunery.actions.planning.choices import make_plan
from tunery.actions.planning.data import read_training_data
from tunery.actions.train.start import new_start
from tunery.presets.hardware import Hardware
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.train import TrainSpec
from tunery.tasks.assembly import Task

QUICK = {"device": "cpu", "train.max_steps": 4, "train.batch_size": 8, "train.learning_rate": 3e-3}
LEARNS = {"train.max_steps": 60, "train.batch_size": 24, "train.learning_rate": 6e-3, "train.dropout": 0}
FAMILIES = {
    toy_data.CHAT: "llama",
    toy_data.PAIRS: "llama",
    toy_data.REWRITING: "flan-t5",
    toy_data.SPEECH: "whisper",
}
TUNERY = [sys.executable, "-m", "tunery"]


@dataclass
class Run:
    result: tunery.TrainResult
    events: list
    folder: Path

    @property
    def weights(self):
        return weights_in(self.folder)

    def of(self, kind, field):
        return [getattr(event, field) for event in self.events if event.kind == kind]


class Trainer:
    def __init__(self, tiny_model, folder):
        self._tiny_model, self._folder, self._runs = tiny_model, folder, 0

    def __call__(
        self, task=toy_data.TEXT, spec=None, data=None, model=None, out=None, callbacks=(), **others
    ):
        self._runs += 1
        out = out or self._folder / f"run-{self._runs}"
        events = []
        result = tunery.train(
            toy_data.records(task) if data is None else data,
            model or self._tiny_model(FAMILIES.get(task, "bert")),
            out=out,
            spec=QUICK | (spec or {}),
            callbacks=[events.append, *callbacks],
            **others,
        )
        return Run(result, events, Path(out))


def prepared(model, records, spec=None):
    """The objective, the codec and the encoded records that a run would train with."""
    asked = parsing.build(TrainSpec, {"model": model, "eval.holdout": 0}, spec or {})
    data = read_training_data(asked, Inputs(records))
    planned = make_plan(asked, data, Hardware("cpu", cores=1, memory=10**10), lambda *_: None)
    task, source, spec = Task(data.train.task), planned.source, planned.plan.spec
    start = new_start(task, source, spec, data, Context())
    codec = task.make_codec(model, start.model, start.labels, spec.train.max_length, spec)
    encoded = codec.encode(data.train, labelled=True)
    objective = task.make_objective(start.model, codec)
    objective.take_settings(spec)
    objective.set_loss(spec.train.loss, start.labels, encoded.examples)
    return objective, codec, encoded


def weights_in(folder):
    (file,) = Path(folder).glob("*model.safetensors")
    return {name: weight.clone() for name, weight in load_file(file).items()}


def largest_difference(one, other):
    assert one.keys() == other.keys()
    return max(float((one[name] - other[name]).abs().max()) for name in one)


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def as_flags(spec):
    return [word for key, value in spec.items() for word in ("--set", f"{key}={value}")]


def command(*words, **options):
    return subprocess.run([*TUNERY, *map(str, words)], capture_output=True, text=True, check=False, **options)
