"""Gets a model's guesses in the way that was chosen."""

from contextlib import ExitStack
from itertools import chain

from tunery.actions.annotate import asking, frozen, trained, tuned
from tunery.actions.annotate.guesses import Guesses, Indices
from tunery.actions.annotate.models import Helper, source_name
from tunery.actions.annotate.rows import Rows, dataset_of
from tunery.actions.chat_endpoint import ChatEndpoint
from tunery.data.dataset import Dataset
from tunery.presets.models import locate
from tunery.specs.annotating import AnnotateSpec, Mode
from tunery.specs.context import Context
from tunery.specs.errors import InputError, count
from tunery.storage.model_info import read_trained_rows


def rows_to_check(rows: Rows, helper: Helper | None, context: Context) -> Indices:
    """A model would only repeat the labels that it has learnt, so it judges none of those."""
    if helper is None or helper.role == "features":
        return rows.labelled
    is_new = ~rows.data.digest.among(read_trained_rows(locate(helper.name)))[rows.labelled]
    if not is_new.all():
        problem = f"{helper.name} was trained on {count(int((~is_new).sum()), 'row')} of {rows.data.name}"
        remedy = "Leave out --model, and each row is judged by a model that has not seen it."
        if not is_new.any():
            raise InputError(f"{problem}, so it cannot judge them. {remedy}")
        context.warn(f"{problem}, so only the other {int(is_new.sum()):,} are checked. {remedy}")
    return rows.labelled[is_new]


def examples_for(rows: Rows, given: Dataset | None, spec: AnnotateSpec, checks: bool) -> Dataset | None:
    """Those that were given, and the data's own, with none of the labels that are not wanted."""
    own = () if checks else rows.data.select(rows.by_people()).entries
    wanted = (
        (place, record)
        for place, record in chain(given.entries if given else (), own)
        if not spec.labels or set(rows.kind.names_in(record)) <= set(spec.labels)
    )
    return dataset_of(given or rows.data, wanted) or None


def guesses_for(
    data: Dataset,
    way: Mode,
    examples: Dataset | None,
    names: list[str],
    helper: Helper | None,
    spec: AnnotateSpec,
    context: Context,
    afterwards: ExitStack,
) -> Guesses:
    """Few-shot with no examples judges each row by the others. `afterwards` closes when all is written."""
    if way == "tuned":
        return Guesses(
            source_name("tuned", spec.model or ""), tuned.guesses_of(spec.model or "", data, spec, context)
        )
    if way == "zero-shot":
        return frozen.from_names(data, names, helper, spec, context)
    if way == "endpoint":
        with ChatEndpoint(spec.endpoint, context) as endpoint:
            afterwards.push(lambda failure, *_: None if failure else endpoint.forget())
            return asking.from_a_chat_model(endpoint, data, examples, names, spec, context)
    if spec.epochs and frozen.can_tell(data):
        context.warn("epochs has no effect here, as classes are told from frozen features.")
    if examples is None:
        judge = frozen.from_the_other_rows if frozen.can_tell(data) else trained.from_the_other_rows
        return judge(data, spec, context)
    learn = frozen.from_examples if frozen.can_tell(data) else trained.from_examples
    return learn(data, examples, spec, context)
