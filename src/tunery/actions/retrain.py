"""`retrain`: a training run that also has a teacher."""

from pathlib import Path

from tunery.actions import train
from tunery.actions.planning.data import TrainingData
from tunery.presets.models import locate, settled_name, usual_teacher
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError
from tunery.specs.registry import require_applicable
from tunery.specs.results import TrainResult
from tunery.specs.shrinking import RetrainSpec
from tunery.storage.model_info import read_info


def run(
    spec: RetrainSpec,
    inputs: Inputs,
    context: Context,
    given: TrainingData | None = None,
    lessons: Path | None = None,
) -> TrainResult:
    if spec.model is None:
        raise InputError("No model was named. Give a pruned model, or a small one and --teacher.")
    if info := read_info(locate(spec.model)):
        require_applicable("retrain", spec.task or info.task)
    teacher = None
    if spec.distil.weight:
        teacher = spec.teacher or usual_teacher(Path(locate(spec.model)))
        if teacher is None:
            raise InputError(
                f"{spec.model} was not pruned by tunery, so it has no teacher. Name one with --teacher, "
                "or learn from the labels alone with `tunery train`."
            )
    elif spec.teacher:
        context.warn("With distil.weight=0, the teacher has no effect.")
    spec = parsing.changed(spec, {"teacher": teacher and settled_name(teacher)})
    return train.run(spec, inputs, context, given, lessons)
