"""What `evaluate` and `predict` share: reading data for a model, and getting that model ready."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tunery.actions.model_data import read_for
from tunery.actions.reporting import without_effect
from tunery.data.dataset import Dataset
from tunery.data.reading import TO_TEST
from tunery.presets import recipes
from tunery.presets.catalogue import preset_for
from tunery.presets.memory_use import scoring_bytes
from tunery.presets.models import locate, settled_name
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.inference import InferenceSpec, PredictSpec
from tunery.specs.registry import CHAT, TASKS
from tunery.storage.model_info import read_info

if TYPE_CHECKING:
    from tunery.tasks.assembly import Runner
    from tunery.tasks.codec import Encoded

Spec = TypeVar("Spec", bound=InferenceSpec)


@dataclass(frozen=True)
class Ready(Generic[Spec]):
    spec: Spec
    runner: "Runner"
    encoded: "Encoded"


def read_for_model(spec: Spec, source: Any, context: Context, *, labelled: bool) -> tuple[Spec, Dataset]:
    """The model says what the task is. For tunery's own that needs no torch, so errors come at once."""
    if spec.model is None:
        raise InputError("No model was named. Give a folder, a name on the hub or a preset.")
    model = settled_name(spec.model)
    info = read_info(locate(model))
    task = info.task if info else _task_of_foreign(model, spec.task)
    if task not in TASKS:
        raise InputError(
            f"{spec.model} was trained for {task}, which this version cannot run. Upgrade tunery."
        )
    if spec.task not in (None, task):
        raise InputError(
            f"{spec.model} was trained for {task}, not {spec.task}. Leave out --task, or train it first."
        )
    context.warn(*without_effect(spec, task))
    if (
        isinstance(spec, PredictSpec)
        and task == CHAT
        and (preset := preset_for(info.parent if info else model))
    ):
        spec = parsing.build(type(spec), preset.inference, spec.model_dump(exclude_unset=True))
    data, options = read_for(info, source, task, spec.data, splits=TO_TEST, labelled=labelled)
    spec = parsing.changed(spec, {"model": model, "task": task, "data": options.model_dump()})
    context.warn(*data.warnings, *data.other_splits_warning(options))
    return spec, data


def get_ready(spec: Spec, data: Dataset, context: Context, *, labelled: bool) -> Ready[Spec]:
    context.stage("Loading the model")
    from tunery.engine import hardware, lora
    from tunery.engine.fast.self_check import checked_path
    from tunery.engine.path import ModelPath, PlainPath
    from tunery.engine.source import open_source
    from tunery.tasks.assembly import Runner, Task, checked_length, inherited_settings

    task, source = Task(data.task), open_source(spec.model or "", context.warn)
    device = hardware.choose_device(spec.device)
    inherited = inherited_settings(source, task)
    # A reply is not cut short at the length that the model happened to be trained on.
    usual = (
        source.max_length if task.kind == "CausalLM" and not labelled else inherited.get("train.max_length")
    )
    max_length = checked_length(
        source, spec.max_length, min(usual or recipes.USUAL_LENGTH[task.name], 1 << 20)
    )
    # Not from the data, which would let the answers decide how the questions are treated.
    choices = task.codec.choices([], max_length)
    if max_length != inherited.get("train.max_length"):
        inherited.pop("qa.stride", None)
    choices |= {key: inherited[key] for key in choices if inherited.get(key) is not None}
    precision = hardware.fastest_precision(device) if source.causal else "fp32"
    spec = parsing.filled(
        spec, {"device": str(device), "max_length": max_length, "precision": precision, **choices}
    )

    context.reserve(scoring_bytes(source.architecture, max_length))
    dtype = hardware.DTYPES[spec.precision or "fp32"]
    # An adapter is merged at full precision: its changes are smaller than 16 bits can hold.
    model = task.load(source, hardware.DTYPES["fp32"] if source.adapter else dtype, trainable=False)
    if model.untrained:
        raise _no_head(source.name, task.name)
    if source.adapter:
        lora.merge(model, dtype)
    model.network.requires_grad_(False).to(device)
    context.warn(*task.objective.adapt(model, spec, data.records, frozen_embeddings=False))
    codec = task.make_codec(source.name, model, task.labels_of(source), max_length, spec)
    encoded = codec.encode(data, labelled)
    context.warn(*encoded.warnings)
    objective = task.objective(model.network)
    path: ModelPath = PlainPath(objective)
    generates = task.kind == "CausalLM" and not labelled
    if spec.fast_path and encoded.examples and not generates:
        path = checked_path(objective, encoded.examples, context.warn, training=False)
    spec = parsing.changed(spec, {"fast_path": not isinstance(path, PlainPath)})
    return Ready(spec, Runner(codec, objective, path), encoded)


def _task_of_foreign(model: str, wanted: str | None) -> str:
    from tunery.engine.source import open_source
    from tunery.tasks.assembly import task_of

    task = task_of(open_source(model))
    if task is None:
        raise _no_head(model, wanted or "any of tunery's tasks")
    return task.name


def _no_head(model: str, task: str) -> InputError:
    return InputError(
        f"{model} has not been trained for {task}, so its answers would be random. "
        "Tune it first: tunery train DATA --model MODEL --out FOLDER."
    )
