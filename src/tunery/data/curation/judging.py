"""Decides which rows stay, from what was found in each of them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.data.curation import duplicates, languages
from tunery.data.curation.examining import Examiner
from tunery.data.curation.reasons import KEPT, Reason
from tunery.data.curation.words import mixed
from tunery.data.curation.work_folder import Pieces
from tunery.specs.registry import (
    MULTI_LABEL_CLASSIFICATION,
    QUESTION_ANSWERING,
    TEXT_CLASSIFICATION,
    TOKEN_CLASSIFICATION,
)

HAS_ONE_ANSWER = (TEXT_CLASSIFICATION, MULTI_LABEL_CLASSIFICATION, TOKEN_CLASSIFICATION, QUESTION_ANSWERING)
_USUAL_MIN_WORDS = 50


@dataclass
class Judgement:
    verdicts: NDArray[np.uint8]
    twins: duplicates.Twins
    languages: Counter[str] = field(default_factory=Counter)
    conflicting: int = 0
    choices: dict[str, Any] = field(default_factory=dict)
    """Settings that could only be chosen once all the rows had been seen."""

    def reaching(self, reason: Reason) -> duplicates.Flags:
        """The rows that no earlier rule removed."""
        return self.verdicts > reason

    def remove(self, reason: Reason, where: duplicates.Flags) -> None:
        self.verdicts[where & self.reaching(reason)] = reason


def judge(examiner: Examiner, pieces: Pieces) -> Judgement:
    spec, verdicts = examiner.spec, pieces.joined("verdicts")
    judgement = Judgement(verdicts, np.full(len(verdicts), duplicates.NO_TWIN, np.int32))
    if spec.runs("language"):
        _languages(examiner, pieces, judgement)
    if spec.runs("quality"):
        _lengths(spec.quality.min_words, pieces.joined("words"), judgement)
    if spec.runs("exact-duplicates"):
        _exact_duplicates(examiner, pieces, judgement)
    if spec.runs("near-duplicates"):
        assert spec.duplicates.threshold
        alive = judgement.reaching(Reason.NEAR_DUPLICATE) & pieces.joined("has_words")
        twins = duplicates.near_twins(
            pieces, alive, spec.duplicates.threshold, examiner.parts, pieces.scratch
        )
        judgement.remove(Reason.NEAR_DUPLICATE, twins != duplicates.NO_TWIN)
        judgement.twins = duplicates.originals(np.maximum(judgement.twins, twins))
    return judgement


def _languages(examiner: Examiner, pieces: Pieces, judgement: Judgement) -> None:
    options = examiner.spec.language
    for piece in pieces:
        judgement.languages += languages.counted(piece["languages"], piece["probabilities"])
    if keep := options.keep or languages.usual_languages(judgement.languages):
        judgement.choices["language.keep"] = keep
        foreign = [
            languages.is_foreign(piece["languages"], piece["probabilities"], keep, options.min_probability)
            for piece in pieces
        ]
        judgement.remove(Reason.OTHER_LANGUAGE, np.concatenate(foreign))


def _lengths(least: int | None, words: NDArray[np.intp], judgement: Judgement) -> None:
    if least is None:
        usual = words[judgement.verdicts == KEPT]
        least = min(max(int(np.median(usual)) // 10, 1), _USUAL_MIN_WORDS) if len(usual) else 1
    judgement.choices["quality.min_words"] = least
    judgement.remove(Reason.TOO_SHORT, words < least)


def _exact_duplicates(examiner: Examiner, pieces: Pieces, judgement: Judgement) -> None:
    inputs, answers = pieces.joined("inputs"), mixed(pieces.joined("answers"))
    if examiner.task in HAS_ONE_ANSWER:
        disputed, outvoted = duplicates.conflicts(
            inputs, answers, judgement.reaching(Reason.CONFLICTING_LABEL)
        )
        judgement.conflicting = int(disputed.sum())
        if (policy := examiner.spec.duplicates.conflicts) != "keep":
            judgement.remove(Reason.CONFLICTING_LABEL, disputed if policy == "remove" else outvoted)
    inputs ^= answers
    del answers
    judgement.twins = duplicates.exact_twins(inputs, judgement.reaching(Reason.EXACT_DUPLICATE))
    judgement.remove(Reason.EXACT_DUPLICATE, judgement.twins != duplicates.NO_TWIN)
