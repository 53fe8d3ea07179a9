"""The names of the tasks and actions. Their code is loaded by name, only when they run."""

from dataclasses import dataclass

from tunery.specs.errors import InputError, suggest

TEXT_CLASSIFICATION = "text-classification"
TOKEN_CLASSIFICATION = "token-classification"
QUESTION_ANSWERING = "question-answering"
CHAT = "chat"
PREFERENCE = "preference"
LANGUAGE_MODELING = "language-modeling"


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
        TaskFacts(TEXT_CLASSIFICATION, ("accuracy", "macro_f1", "loss"), has_labels=True),
        TaskFacts(TOKEN_CLASSIFICATION, ("f1", "precision", "recall", "loss"), has_labels=True),
        TaskFacts(QUESTION_ANSWERING, ("f1", "exact_match", "loss"), sections=("qa",)),
        TaskFacts(CHAT, ("loss", "token_accuracy"), sections=("chat", "generate")),
    )
}
READABLE_TASKS = (*TASKS, PREFERENCE, LANGUAGE_MODELING)
"""Their data can be inspected, converted and split, though not all of them can be trained."""

ACTIONS = {
    "train": "tunery.specs.train:TrainSpec",
    "evaluate": "tunery.specs.inference:EvaluateSpec",
    "predict": "tunery.specs.inference:PredictSpec",
    "plan": "tunery.specs.train:PlanSpec",
    "inspect": "tunery.specs.data_actions:InspectSpec",
    "convert": "tunery.specs.data_actions:ConvertSpec",
    "split": "tunery.specs.data_actions:SplitSpec",
}


def find_task(name: str) -> TaskFacts:
    if name not in TASKS:
        raise InputError(f"There is no task '{name}'. {suggest(name, TASKS)}")
    return TASKS[name]


def foreign_sections(task: str) -> set[str]:
    """The parts of a spec that have no effect on this task."""
    own = TASKS[task].sections if task in TASKS else ()
    return {section for other in TASKS.values() for section in other.sections} - set(own)
