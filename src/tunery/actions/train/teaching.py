"""A teacher's outputs for the training rows. They are computed once, and read from disk at every step."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tunery.actions.inference import to_evaluate
from tunery.actions.loading import Loaded, load
from tunery.actions.planning.data import TrainingData
from tunery.engine import memory
from tunery.engine.examples import Example, Examples
from tunery.engine.source import open_source
from tunery.engine.team import Team
from tunery.engine.weights import LoadedModel
from tunery.presets.models import locate
from tunery.specs.context import Context
from tunery.specs.errors import InputError, some
from tunery.specs.inference import EvaluateSpec
from tunery.specs.shrinking import RetrainSpec
from tunery.storage import files
from tunery.storage.model_info import model_identity
from tunery.tasks.assembly import Task

_METRICS_FILE = "metrics.json"
_EXAMPLES_AT_ONCE, _ROWS_AT_ONCE = 512, 1 << 20


@dataclass(frozen=True)
class Student:
    task: Task
    model: LoadedModel
    labels: list[str]
    examples: Examples


def attach_lessons(
    student: Student, spec: RetrainSpec, data: TrainingData, store: Path, context: Context, team: Team
) -> dict[str, float]:
    """Returns the teacher's own scores on the held-out rows."""
    folder = store / _key(student, spec, data)
    if team.leads and not folder.is_dir():
        context.stage("Asking the teacher")
        teacher = _loaded_teacher(student, spec, data, context)
        runner = teacher.runner
        with files.new_folder(folder) as partial:
            _write_lessons(teacher, student, spec, partial, context)
            metrics = runner.score(runner.codec.encode(data.held, True)).metrics if data.held else {}
            (partial / _METRICS_FILE).write_text(json.dumps(metrics))
    folder = team.leaders_folder(folder, spare=folder)
    student.examples.teach({file.stem: np.load(file, mmap_mode="r") for file in folder.glob("*.npy")})
    return dict(json.loads((folder / _METRICS_FILE).read_text()))


def _key(student: Student, spec: RetrainSpec, data: TrainingData) -> str:
    """Of all that the lessons depend on. The student's weights are not, so students can share them."""
    facts = [
        model_identity(locate(spec.teacher or "")),
        data.identity,
        student.labels,
        student.model.tokenizer and student.model.tokenizer.chat_template,
        (spec.train.max_length, spec.qa.stride, spec.distil.temperature, spec.distil.top_tokens),
    ]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for numbers in (data.train.digest.keys, student.examples.lengths):
        digest.update(numbers.tobytes())
    return digest.hexdigest()[:24]


def _loaded_teacher(
    student: Student, spec: RetrainSpec, data: TrainingData, context: Context
) -> Loaded[EvaluateSpec]:
    task, name = student.task, spec.teacher or ""
    source = open_source(name)
    if not task.is_done_by(source):
        raise InputError(f"The teacher {name} has not been trained for {task.name}. Train it first.")
    if task.facts.has_labels:
        known = task.labels_of(source)
        if untaught := [label for label in student.labels if label not in known]:
            raise InputError(
                f"The teacher {name} lacks the labels {some(untaught)}; it has {some(known)}. "
                "Train it on this data first, or leave it out with --set distil.weight=0."
            )
        task.objective.require_teacher(source, student.model.network)
    elif not task.facts.reads_whole and source.tokenizer.get_vocab() != student.model.tokenizer.get_vocab():
        raise InputError(
            f"The teacher {name} has another vocabulary than {spec.model}, and in {task.name} it is tokens "
            "that are taught. Choose two models with the same tokenizer."
        )
    settings = {
        "model": name,
        "max_length": min(spec.train.max_length or 0, source.max_length) or None,
        "chat.template": student.model.tokenizer.chat_template if task.codec.writes else None,
    }
    teacher = load(to_evaluate(spec, **settings), data.train, context.for_part(), labelled=True, copies=2)
    if not np.array_equal(_rows_by_record(teacher.encoded.examples), _rows_by_record(student.examples)):
        raise InputError(
            f"The teacher {name} reads at most {source.max_length} tokens, or cuts the text at other places "
            f"than {spec.model}. Lower train.max_length, or choose another teacher."
        )
    return teacher


def _rows_by_record(examples: Sequence[Example]) -> NDArray[Any]:
    records, rows = np.array([(example.record, len(example.read)) for example in examples]).T
    return np.bincount(records, rows)


def _write_lessons(
    teacher: Loaded[EvaluateSpec], student: Student, spec: RetrainSpec, folder: Path, context: Context
) -> None:
    runner, examples = teacher.runner, teacher.encoded.examples
    most_tokens = memory.inference_tokens(runner.path, examples)
    with ExitStack() as stack:
        tables: dict[str, IO[bytes]] = {}
        at_once = min(_EXAMPLES_AT_ONCE, _ROWS_AT_ONCE * len(examples) // examples.positions_read + 1)
        for start in range(0, len(examples), at_once):
            part = examples[start : start + at_once]
            lessons = runner.objective.lessons(runner.path, part, spec.distil, most_tokens)
            for name, rows in _for_student(lessons, teacher, student).items():
                if name not in tables:
                    tables[name] = stack.enter_context((folder / f"{name}.npy").open("wb"))
                    header = {"descr": rows.dtype.str, "shape": (examples.positions_read, rows.shape[1])}
                    np.lib.format.write_array_header_1_0(tables[name], header | {"fortran_order": False})
                tables[name].write(rows.tobytes())
            context.progress(start + len(part), len(examples))


def _for_student(
    lessons: dict[str, NDArray[Any]], teacher: Loaded[EvaluateSpec], student: Student
) -> dict[str, NDArray[Any]]:
    """Without the choices that the student lacks, and with its labels in its own order."""
    chances = lessons["lesson"]
    if not np.isfinite(chances).all():
        raise InputError(f"The outputs of the teacher {teacher.source.name} are NaN. Train it again.")
    if not student.task.objective.teaches_chances:
        return lessons
    if student.labels:
        chances = chances[:, [*map(teacher.runner.codec.label_id, student.labels)]]
        if not student.task.objective.chances_add_up:
            return {"lesson": chances}
    elif "lesson_ids" in lessons:
        # A larger model of a family often has more spare rows in its table.
        is_known = lessons["lesson_ids"] < student.model.network.config.vocab_size
        chances, lessons["lesson_ids"] = chances * is_known, lessons["lesson_ids"] * is_known
    else:
        return lessons
    return lessons | {"lesson": (chances + 1e-20) / (chances + 1e-20).sum(1, keepdims=True)}
