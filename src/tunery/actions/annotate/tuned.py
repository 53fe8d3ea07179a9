"""Labels from a model that was tuned for the task, in whichever runtime it has."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from tunery.actions.annotate.guesses import Guess, guess_among, softmax
from tunery.actions.annotate.kinds import KINDS
from tunery.actions.annotate.rows import dataset_of, with_records
from tunery.actions.inference import get_ready, to_evaluate, with_model_settled, with_preset_defaults
from tunery.data.dataset import Dataset
from tunery.presets.models import locate
from tunery.specs import parsing
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.context import Context
from tunery.specs.errors import TuneryError
from tunery.specs.inference import PredictSpec
from tunery.specs.registry import CHAT, CLASSIFIERS, TOKEN_CLASSIFICATION
from tunery.storage.model_info import read_info


def guesses_of(model: str, data: Dataset, spec: AnnotateSpec, context: Context) -> list[Guess]:
    kind, asked = KINDS[data.task], parsing.given_and_known(spec, PredictSpec)
    asked["detect.min_score"] = spec.detect.min_score / 2  # The boxes that just miss make a row uncertain.
    own = with_model_settled(parsing.build(PredictSpec, asked, {"model": model, "task": data.task}))
    own = with_preset_defaults(own, read_info(locate(own.model or "")))
    inputs = with_records(data, map(kind.without_label, data.records))
    ready = get_ready(own, inputs, context, labelled=False)
    context.stage("Labelling")
    with closing(ready.runner) as runner:
        if data.task not in (*CLASSIFIERS, TOKEN_CLASSIFICATION):
            predictions = runner.predict(ready.encoded, context.progress)
        else:
            outputs = runner.outputs(ready.encoded, context.progress)
            if not all(np.isfinite(one).all() for one in outputs):
                raise TuneryError(
                    f"The outputs of {model} are NaN. Try --set precision=fp32, or train it again."
                )
            if data.task in CLASSIFIERS:
                names = spec.labels or runner.codec.model.labels
                columns = [runner.codec.model.labels.index(name) for name in names]
                chances = softmax(np.concatenate(outputs)[:, columns])
                return [
                    guess_among(names, row, record) for row, record in zip(chances, data.records, strict=True)
                ]
            # The least certain word speaks for the sentence, since it may be an entity that was missed.
            predictions = runner.codec.decode(ready.encoded, outputs)
            for prediction, windows in zip(predictions, ready.encoded.by_record(outputs), strict=True):
                prediction["score"] = min(
                    (float(softmax(one).max(1).min()) for _, one in windows), default=0.0
                )
    made = [kind.predicted(record, one, spec) for record, one in zip(data.records, predictions, strict=True)]
    return _with_likelihoods(made, inputs, ready.spec, context) if runner.codec.predicts_tokens else made


def _with_likelihoods(made: list[Guess], inputs: Dataset, spec: PredictSpec, context: Context) -> list[Guess]:
    """The confidence in a reply is the geometric mean of its tokens' probabilities."""
    targets = {index: guess.target for index, guess in enumerate(made) if guess.target}
    if not targets:
        return made

    def entries() -> list[tuple[str, dict[str, object]]]:
        found = []
        for index, target in targets.items():
            if inputs.task == CHAT:
                *before, reply = target["messages"]
                turns = [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in before]
                target = {"messages": [*turns, reply]}
            found.append((inputs.places[index], inputs.records[index] | target))
        return found

    quiet = context.for_part(quiet=True)
    ready = get_ready(to_evaluate(spec), dataset_of(inputs, entries()), quiet, labelled=True)
    context.stage("Measuring the confidence")
    with closing(ready.runner) as runner:
        outputs = ready.encoded.by_record(runner.outputs(ready.encoded, context.progress))
    for index, parts in zip(targets, outputs, strict=True):
        if parts and len(losses := runner.codec.comparable(parts[-1][1])):
            made[index] = replace(made[index], confidence=float(np.exp(-losses.mean())))
    return made
