"""`prune`: ranks a model's parts on the user's data, and writes it without the least of them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tunery.actions import descent
from tunery.actions.cards import derived_card
from tunery.actions.inference import to_evaluate, with_model_settled
from tunery.actions.model_data import check_labels, require_known_labels
from tunery.actions.planning.data import TrainingData, read_training_data
from tunery.actions.reporting import shown, without_effect
from tunery.presets.models import locate
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.results import ModelShape, PruneResult
from tunery.specs.shrinking import PruneSpec
from tunery.storage.model_info import INFO_FILE, model_identity
from tunery.storage.model_output import ModelOutput
from tunery.tasks.codec import codec_of

if TYPE_CHECKING:
    from tunery.actions.loading import Loaded
    from tunery.engine.examples import Example
    from tunery.pruning.search import Pruned
    from tunery.specs.inference import EvaluateSpec

_USUAL_WORK = 0.67
_USUAL_TOKENS, _USUAL_TOKENS_TO_WRITE = 8192, 32_768
"""Retraining soon restores a classifier, but a model that writes keeps much of what pruning cost it."""
_FEWEST_EXAMPLES, _MOST_CHARACTERS_IN_A_TOKEN = 8, 8


def run(spec: PruneSpec, inputs: Inputs, context: Context, given: TrainingData | None = None) -> PruneResult:
    output = ModelOutput(context.out, context.overwrite)
    with output.folder.locked():
        output.require_free()
        spec = with_model_settled(spec)
        output.folder.require_apart_from(locate(spec.model or ""))
        if not parsing.given(spec.prune).keys() - {"tokens"}:
            spec = parsing.changed(spec, {"prune.work": _USUAL_WORK})
        data = given or read_training_data(spec, inputs)
        context.warn(*data.warnings, *without_effect(spec, data.train.task))
        return _prune(parsing.changed(spec, {"data": data.options.model_dump()}), data, output, context)


def _prune(spec: PruneSpec, data: TrainingData, output: ModelOutput, context: Context) -> PruneResult:
    context.stage("Loading the model")
    from tunery.actions.loading import load
    from tunery.engine.source import open_source
    from tunery.pruning.search import Search
    from tunery.pruning.structure import Structure, family_of

    name = spec.model or ""
    source = open_source(name)
    family_of(source.config, name)
    output.folder.require_apart_from(source.base)
    writes = codec_of(data.train.task).writes
    tokens = spec.prune.tokens or (_USUAL_TOKENS_TO_WRITE if writes else _USUAL_TOKENS)
    order = np.random.default_rng(spec.seed).permutation(len(data.train))
    enough = np.cumsum(data.train.digest.characters[order]) < _MOST_CHARACTERS_IN_A_TOKEN * tokens
    sample = data.train.select(order[: max(int(enough.sum()) + 1, _FEWEST_EXAMPLES)])
    whole = load(to_evaluate(spec, precision="fp32"), sample, context, labelled=True, copies=4)
    runner = whole.runner
    require_known_labels(runner.codec.labels_in(data.train), runner.codec.model.labels, data.train)
    if data.held:
        check_labels(runner.codec.labels_in(data.held), runner.codec.model.labels, data.held, context)
    chosen = {"eval.holdout": data.holdout, "prune.tokens": tokens}
    spec = parsing.filled(spec, parsing.given_and_known(whole.spec, PruneSpec) | chosen)

    structure, examples = Structure(whole.model.network, name), _first_tokens(whole, tokens)
    pruned = Search(structure, runner.path, examples, spec.prune, context).run()
    context.stage("Scoring")
    before = runner.score(runner.codec.encode(data.held, True), context.progress).metrics if data.held else {}
    with output.staging() as stage:
        _save(whole, pruned, stage)
        info = descent.describe(
            stage,
            "prune",
            shown(spec),
            runner.codec.model.labels,
            used=sample.select(np.unique([example.record for example in examples])),
            held=data.held if data.holdout else None,
            like=sample,
            **_teacher(whole, name),
        )
        info.write(stage / INFO_FILE)
        # What is scored is the folder, as anyone will load it.
        saved = load(
            to_evaluate(spec, model=str(stage)),
            data.held or sample,
            context.for_part(quiet=True),
            labelled=True,
        )
        shapes = [
            ModelShape(
                parameters=structure.parameters(shape),
                layers=shape.layers,
                channels=shape.channels,
                heads=shape.heads,
                milliseconds=milliseconds,
            )
            for shape, milliseconds in (
                (structure.shape, pruned.milliseconds_before),
                (pruned.shape, pruned.milliseconds),
            )
        ]
        result = PruneResult(
            model=str(output.path),
            task=data.train.task,
            metrics=saved.runner.score(saved.encoded, context.progress).metrics if data.held else {},
            spec=shown(spec),
            warnings=context.warnings,
            fast_path=whole.spec.fast_path,
            metrics_before=before,
            eval_examples=len(data.held or ()),
            before=shapes[0],
            after=shapes[1],
            kept_layers=pruned.kept_layers,
        )
        del saved  # Windows will not move a file whose weights are mapped.
        descent.publish(output, info, result, _card(result), context)
    return result


def _first_tokens(whole: "Loaded[EvaluateSpec]", tokens: int) -> "list[Example]":
    examples = whole.encoded.examples
    return examples[: max(int((np.cumsum(examples.lengths) < tokens).sum()) + 1, _FEWEST_EXAMPLES)]


def _save(whole: "Loaded[EvaluateSpec]", pruned: "Pruned", folder: Path) -> None:
    """In as few bits as its parent has on disk, or it would come out larger."""
    stored, network = whole.source.config.dtype, pruned.network
    for weight in network.parameters():
        weight.data = weight.data.to(stored or weight.dtype)
    replace(whole.model, network=network).save(folder)


def _teacher(whole: "Loaded[EvaluateSpec]", name: str) -> dict[str, str | None]:
    """A model that is pruned twice in a row learns from the whole one."""
    info = whole.source.info
    if info and info.action == "prune":
        return {"teacher": info.teacher, "teacher_identity": info.teacher_identity}
    return {"teacher": name, "teacher_identity": model_identity(locate(name))}


def _card(result: PruneResult) -> str:
    before, after = result.before, result.after
    story = (
        f"pruned from {before.parameters:,} parameters to {after.parameters:,}, in {after.layers} layers "
        f"with {after.channels} channels and {after.heads} heads each. It loads in plain transformers, and "
        "`tunery retrain` recovers its score."
    )
    return derived_card(result, story, {"before": result.metrics_before, "after": result.metrics})
