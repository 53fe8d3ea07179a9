"""What a job takes from its parent unasked, on a server and in a workflow."""

from pydantic import BaseModel

from tunery.specs.annotating import AnnotateSpec

WITH_A_HELPING_MODEL = ("augment", "annotate")
"""Their model only helps to make data, so it is no start for the jobs after them."""


def takes_parents_model(action: str, spec: BaseModel) -> bool:
    """A model makes curate write shards, and a tuned one is of no use to augment."""
    if isinstance(spec, AnnotateSpec):
        return not (spec.model or spec.endpoint.url or spec.mode in ("zero-shot", "few-shot", "merge"))
    return "model" in type(spec).model_fields and action not in ("curate", "augment")


def takes_parents_eval(action: str) -> bool:
    """To annotate, a second dataset is examples to learn from, which would spoil them for scoring."""
    return action != "annotate"
