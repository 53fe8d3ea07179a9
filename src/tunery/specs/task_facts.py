"""All that is known of a task without its code."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tunery.specs.custom import CustomTask
from tunery.specs.errors import InputError, some

ENTRY_POINTS = "tunery.tasks"


@dataclass(frozen=True)
class TaskFacts:
    name: str
    metrics: tuple[str, ...]
    """The first is the one that people are shown."""
    sections: tuple[str, ...] = ()
    """The parts of a spec that belong to this task alone."""
    inputs: tuple[str, ...] = ("text",)
    """The fields of a record that a prediction needs."""
    example: tuple[str, ...] = ("--text", "Your text")
    """What follows the model in a `tunery predict` to try."""
    has_labels: bool = False
    label_unit: str = "examples"
    """What a label's score counts."""
    reads_whole: bool = False
    """Its model gives one row of outputs for a text, or for a pair of texts."""
    writes: bool = False
    """Its model is a decoder, and continues a text."""
    seq2seq: bool = False
    """Its model has an encoder for the input, and a decoder that writes the answer."""
    predicts_tokens: bool = False
    """Its head is the language model's own, with an output for every token of the vocabulary."""
    sees: bool = False
    """Its model takes an image, and has no tokenizer."""
    hears: bool = False
    extra: tuple[str, ...] = ()
    """The extra that training needs, and then its modules."""
    gives: str | None = None
    """The task that its model does afterwards, if that is another."""
    gate: str | None = None
    """The metric that a smaller or exported model must keep, if not the first. Its loss is told in points."""
    lacks: tuple[str, ...] = ()
    """The actions that do not apply to it."""
    formats: tuple[str, ...] | None = None
    """The only ones that it is exported as."""
    falling: tuple[str, ...] = ("loss", "perplexity", "wer", "cer", "rmse", "mae")
    """The metrics of which lower is better."""
    custom: type[CustomTask] | None = None

    @property
    def gate_metric(self) -> str:
        return self.gate or self.metrics[0]

    @property
    def media(self) -> str | None:
        """The field of a record that holds a file."""
        return self.inputs[0] if self.sees or self.hears else None

    @property
    def kind(self) -> str:
        """The built-in task whose records, models and defaults it has."""
        return self.custom.like if self.custom else self.name

    @property
    def package(self) -> str:
        return f"tunery.tasks.{self.kind.replace('-', '_')}"


class Tasks(Mapping[str, TaskFacts]):
    """Installed packages are looked at only for a name that is not built in, or for a list of all."""

    def __init__(self, built_in: Iterable[TaskFacts]) -> None:
        self.built_in = {task.name: task for task in built_in}
        self._loaded: dict[str, TaskFacts] = {}

    @cached_property
    def _entry_points(self) -> dict[str, Any]:
        from importlib.metadata import entry_points

        return {one.name: one for one in entry_points(group=ENTRY_POINTS) if one.name not in self.built_in}

    def __getitem__(self, name: str) -> TaskFacts:
        if name in self.built_in:
            return self.built_in[name]
        if name not in self._loaded:
            self._loaded[name] = self._load(name, self._entry_points[name])
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        """A broken package stops only those who name its task."""
        yield from self.built_in
        for name in sorted(self._entry_points):
            try:
                yield self[name].name
            except InputError:
                continue

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _load(self, name: str, entry_point: Any) -> TaskFacts:
        try:
            custom = entry_point.load()
            problem = self._problem_with(custom)
        except Exception as error:  # noqa: BLE001 - another package's code
            problem = f"importing it failed ({type(error).__name__}: {error})"
        if problem:
            raise InputError(
                f"The task '{name}' of {entry_point.value} cannot be used: {problem}. "
                "Mend that package, or uninstall it."
            )
        like = self.built_in[custom.like]
        # The built-in loss is not what this task trains on.
        metrics = dict.fromkeys((*custom.metrics, *(one for one in like.metrics if one != "loss")))
        return replace(
            like,
            name=name,
            metrics=tuple(metrics),
            falling=(*custom.lower_is_better, *(one for one in like.falling if one not in custom.metrics)),
            gate=like.gate_metric,
            lacks=(*like.lacks, "annotate"),
            formats=("hf", "onnx"),
            custom=custom,
        )

    def _problem_with(self, custom: Any) -> str | None:
        if not (isinstance(custom, type) and issubclass(custom, CustomTask)):
            return "it is no subclass of tunery.CustomTask"
        open_to_it = {task.name: task for task in self.built_in.values() if task.reads_whole}
        if custom.like not in open_to_it:
            return f"`like` must be one of {some(open_to_it)}"
        if custom.loss is CustomTask.loss:
            return "it has no `loss`"
        if any(isinstance(names, str) for names in (custom.metrics, custom.lower_is_better, custom.outputs)):
            return "`metrics`, `lower_is_better` and `outputs` must be lists of names"
        if not set(custom.lower_is_better) <= set(custom.metrics):
            return "`lower_is_better` has a name that `metrics` lacks"
        for other in (*self.built_in.values(), *self._loaded.values()):
            for name in set(other.metrics) & set(custom.metrics):
                if (name in other.falling) != (name in custom.lower_is_better):
                    return f"its {name} is better in the other direction than that of {other.name}"
        if custom.outputs and open_to_it[custom.like].has_labels:
            return f"{custom.like} has an output for each label, so leave `outputs` out"
        return None
