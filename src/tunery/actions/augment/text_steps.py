"""The steps that a copy of a text goes through, with their models loaded."""

from contextlib import ExitStack

from tunery.actions.augment.paraphrasing import Paraphrase, Writer, at_an_address
from tunery.actions.augment.settings import Models
from tunery.data.augmenting.copying import Draft, Step
from tunery.data.augmenting.entities import EntitySwap
from tunery.data.augmenting.typos import with_typos
from tunery.data.dataset import Dataset
from tunery.specs.augmenting import AugmentSpec
from tunery.specs.context import Context


def text_steps(
    spec: AugmentSpec, models: Models, data: Dataset, context: Context, stack: ExitStack
) -> list[Step]:
    """Typos come last, so that no model reads them, or puts them right."""
    options, steps = spec.augment, list[Step]()
    if options.uses("paraphrase"):
        steps.append(Paraphrase(data.task, _writer(spec, models, context, stack), spec.seed))
    if options.uses("entity-swap"):
        steps.append(_Entities(data))
    if models.masked:
        from tunery.actions.augment.word_swap import WordSwap

        steps.append(WordSwap(data, models.masked, spec, context))
    if options.uses("typos"):
        steps.append(_Typos(data.task, options.words))
    return steps


def _writer(spec: AugmentSpec, models: Models, context: Context, stack: ExitStack) -> Writer:
    if models.chat is None:
        return stack.enter_context(at_an_address(spec.endpoint, context))
    from tunery.actions.augment.local_writer import LocalWriter

    return LocalWriter(models.chat, spec.device, context)


class _Entities(Step):
    def __init__(self, data: Dataset) -> None:
        # A copy's words may be mistyped, or borrowed in their turn.
        originals = data.originals()
        self._swap, self._keys = EntitySwap(originals.records), originals.digest.origins

    def __call__(self, drafts: list[Draft]) -> None:
        for draft in drafts:
            draft.record, lenders = self._swap(draft.record, draft.draws)
            draft.lenders = sorted({int(self._keys[row]) for row in lenders})


class _Typos(Step):
    def __init__(self, task: str, share: float) -> None:
        self._task, self._share = task, share

    def __call__(self, drafts: list[Draft]) -> None:
        for draft in drafts:
            draft.record = with_typos(self._task, draft.record, self._share, draft.draws)
