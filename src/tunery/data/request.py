"""What a reader is asked for, and where it puts what it finds."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tunery.data import limits
from tunery.data.rows import Report, Rows, quoted
from tunery.specs.data import DataOptions
from tunery.specs.errors import some

if TYPE_CHECKING:
    from tunery.data.dataset import Dataset
    from tunery.data.sources.files import DataFile

TRAIN, VALIDATION, TEST = "train", "validation", "test"
_SPLIT_WORDS = {
    TRAIN: r"train(ing)?",
    VALIDATION: r"val(id(ation)?)?|dev(el(opment)?)?|eval(uation)?|testa",
    TEST: r"test(ing|b)?",
}


@dataclass
class Request:
    task: str | None
    options: DataOptions
    labelled: bool
    preferred_splits: Sequence[str]
    report: Report
    takes_media: bool = False
    leaning: Callable[[], str | None] = lambda: None
    """The task that the model suggests, for data that could be for several."""
    media: "Dataset | None" = field(init=False, default=None)
    """Images and recordings are made into records at once, while their archive is open."""
    table: "DataFile | None" = field(init=False, default=None)
    """The first file that gave rows. The paths of other files start from its folder."""
    packed_bytes: int = field(init=False, default=0)
    rows: Rows = field(init=False)
    _may_unpack: int = field(init=False)

    def __post_init__(self) -> None:
        self.rows = Rows(self.report)
        self._may_unpack = limits.FREE_EXPANSION_BYTES

    def choose_split(self, splits: Collection[str]) -> str:
        """The one that data.split names, or else the one that suits the action."""
        self.rows.splits = list(splits)
        if named := self.options.split:
            chosen = named if named in splits else split_named_in(named)
            if chosen is None or chosen not in splits:
                raise self.report.error(f"it has no split {quoted(named)}. Choose from: {some(splits, 20)}.")
        else:
            chosen = next((split for split in self.preferred_splits if split in splits), None)
            if chosen is None and len(splits) > 1:
                raise self.report.error(
                    f"it has several parts ({some(splits, 20)}). Choose one with --set data.split=NAME."
                )
        self.rows.split = chosen or next(iter(splits))
        return self.rows.split

    def allow_unpacking(self, packed_bytes: int) -> None:
        self.packed_bytes += packed_bytes
        self._may_unpack += limits.MAX_EXPANSION * packed_bytes

    def count_unpacked(self, size: int) -> None:
        """One allowance for the whole source, so that neither nesting nor many files can multiply it."""
        self._may_unpack -= size
        if self._may_unpack < 0:
            raise self.report.error(
                f"it unpacks to more than {limits.MAX_EXPANSION} times its size, which is the limit. "
                "If you trust it, unpack it yourself, or save it as CSV or JSON Lines."
            )

    def require_size(self, size: int) -> None:
        if size > limits.MAX_FILE_BYTES:
            raise self.report.error(
                f"the data is larger than the limit of {limits.MAX_FILE_BYTES:,} bytes. Use a part of it."
            )


def split_named_in(name: str) -> str | None:
    """The split that a file, folder, sheet or key is named for, if just one."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = [
        split
        for split, pattern in _SPLIT_WORDS.items()
        if any(re.fullmatch(f"({pattern})(set|data)?", word) for word in words)
    ]
    return found[0] if len(found) == 1 else None
