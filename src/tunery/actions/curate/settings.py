"""Chooses the stages that suit the data, and says which settings then do nothing."""

from collections.abc import Iterator

from tunery.data.curation import languages
from tunery.data.curation.judging import HAS_ONE_ANSWER
from tunery.presets.machine import usable_cores, usable_threads
from tunery.specs import parsing
from tunery.specs.curation import ONLY_LOCAL_RAY, STAGES, CurateSpec, Stage
from tunery.specs.errors import InputError
from tunery.specs.registry import CORPUS_TASKS, LANGUAGE_MODELING, QUESTION_ANSWERING, TOKEN_CLASSIFICATION
from tunery.storage.confinement import is_confined

# Examples are short, are in the language of their users, and may be about markup or spam.
_FOR_EXAMPLES: tuple[Stage, ...] = ("unicode", "exact-duplicates", "near-duplicates", "masking", "overlap")
_STAGE_OF: dict[str, Stage] = {
    "language": "language",
    "quality": "quality",
    "repetition": "repetition",
    "duplicates.threshold": "near-duplicates",
    "duplicates.shingle_words": "near-duplicates",
    "duplicates.conflicts": "exact-duplicates",
    "masking": "masking",
    "overlap": "overlap",
}


def require_possible(spec: CurateSpec, has_eval: bool) -> None:
    """What can be told before any data is read."""
    if spec.ray.address and is_confined():
        raise InputError(ONLY_LOCAL_RAY)
    if spec.runs("overlap") and "overlap" not in spec.skip and not has_eval:
        raise InputError("The overlap stage needs evaluation data. Name it with --eval.")
    if spec.task not in (None, *CORPUS_TASKS) and (spec.model or spec.documents):
        raise InputError(
            f"{'Token shards are' if spec.model else 'The documents setting is'} for a corpus, and not for "
            f"{spec.task}. Leave out one of the two."
        )
    languages.require_known(spec.language.keep or ())


def processes(spec: CurateSpec) -> int:
    cores = usable_cores()
    if not is_confined():
        return spec.processes or cores
    # A pod has no limit of cores, so it sees all of its node's.
    return min(spec.processes or cores, cores, usable_threads())


def settled(spec: CurateSpec, task: str, has_eval: bool) -> CurateSpec:
    if spec.model and task != LANGUAGE_MODELING:
        raise InputError(
            f"Token shards are for a corpus, and this looks like data for {task}. Leave out --model; "
            f"or add --task {LANGUAGE_MODELING} to take its text alone."
        )
    usual = {*(STAGES if task == LANGUAGE_MODELING else _FOR_EXAMPLES), *(stage for _, stage in _given(spec))}
    wanted = (usual if spec.stages is None else set(spec.stages)) - {
        *spec.skip,
        *([] if has_eval else ["overlap"]),
    }
    if "html" in wanted and task in (TOKEN_CLASSIFICATION, QUESTION_ANSWERING):
        raise InputError(f"The html stage would part the answers of {task} from their text. Leave it out.")
    chosen = parsing.changed(spec, {"stages": [stage for stage in STAGES if stage in wanted]})
    return parsing.filled(chosen, {"duplicates.threshold": 0.7 if task == LANGUAGE_MODELING else 0.8})


def without_effect(asked: CurateSpec, spec: CurateSpec, task: str, has_eval: bool) -> Iterator[str]:
    for key, stage in _given(asked):
        if not spec.runs(stage):
            yield f"{key} has no effect, as the {stage} stage does not run."
    if asked.duplicates.conflicts != "keep" and task not in HAS_ONE_ANSWER:
        yield f"duplicates.conflicts has no effect on {task}, where an input has no one right answer."
    if has_eval and not spec.runs("overlap"):
        yield "The evaluation data has no effect, as the overlap stage does not run."
    if asked.processes and asked.ray.address:
        yield "processes has no effect, as the Ray cluster does the work."


def _given(spec: CurateSpec) -> Iterator[tuple[str, Stage]]:
    for key in parsing.given(spec):
        if stage := _STAGE_OF.get(key) or _STAGE_OF.get(key.partition(".")[0]):
            yield key, stage
