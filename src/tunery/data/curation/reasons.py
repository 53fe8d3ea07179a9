"""Why a row was removed. Work folders store these numbers, and a lower one is an earlier stage's."""

from enum import IntEnum

from tunery.specs.curation import Stage


class Reason(IntEnum):
    stage: Stage

    def __new__(cls, number: int, stage: Stage) -> "Reason":
        reason = int.__new__(cls, number)
        reason._value_, reason.stage = number, stage
        return reason

    NO_TEXT_IN_PAGE = 1, "html"
    ONLY_CONTROL_CHARACTERS = 2, "unicode"
    OTHER_LANGUAGE = 3, "language"
    TOO_SHORT = 4, "quality"
    FEW_LETTERS = 5, "quality"
    BROKEN_CHARACTERS = 6, "quality"
    PLACEHOLDER_TEXT = 7, "quality"
    MANY_HASHES_OR_ELLIPSES = 8, "quality"
    CUT_OFF_LINES = 9, "quality"
    ODD_WORD_LENGTH = 10, "quality"
    NO_COMMON_WORDS = 11, "quality"
    REPEATED_LINES = 12, "repetition"
    REPEATED_PHRASE = 13, "repetition"
    REPEATED_PASSAGES = 14, "repetition"
    CONFLICTING_LABEL = 15, "exact-duplicates"
    EXACT_DUPLICATE = 16, "exact-duplicates"
    NEAR_DUPLICATE = 17, "near-duplicates"
    IN_EVALUATION_DATA = 18, "overlap"

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


KEPT = 255
"""Higher than any reason, so that the minimum of several verdicts is the first stage to object."""
