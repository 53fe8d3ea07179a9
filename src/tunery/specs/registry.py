"""The names of the tasks and actions. Their code is loaded by name, only when they run."""

from dataclasses import dataclass

from tunery.specs.errors import InputError, suggest


@dataclass(frozen=True)
class TaskFacts:
    name: str
    metrics: tuple[str, ...]
    """The first is the one that people are shown."""
    sections: tuple[str, ...] = ()
    """The parts of a spec that belong to this task alone."""
    has_labels: bool = False

    @property
    def package(self) -> str:
        return f"tunery.tasks.{self.name.replace('-', '_')}"


TASKS = {
    task.name: task
    for task in (
        TaskFacts("text-classification", ("accuracy", "macro_f1", "loss"), has_labels=True),
        TaskFacts("token-classification", ("f1", "precision", "recall", "loss"), has_labels=True),
        TaskFacts("question-answering", ("f1", "exact_match", "loss"), sections=("qa",)),
        TaskFacts("chat", ("loss", "token_accuracy"), sections=("chat", "generate")),
    )
}

ACTIONS = {
    "train": "tunery.specs.train:TrainSpec",
    "evaluate": "tunery.specs.inference:EvaluateSpec",
    "predict": "tunery.specs.inference:PredictSpec",
}


def find_task(name: str) -> TaskFacts:
    if name not in TASKS:
        raise InputError(f"There is no task '{name}'. {suggest(name, TASKS)}")
    return TASKS[name]


def foreign_sections(task: str) -> set[str]:
    """The parts of a spec that have no effect on this task."""
    return {section for other in TASKS.values() for section in other.sections} - set(TASKS[task].sections)
