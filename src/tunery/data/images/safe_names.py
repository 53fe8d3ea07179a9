"""Makes users' text fit to be the name of a file, or of a class in a format that cannot hold any text."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from tunery.data.media.finding import plain
from tunery.data.sources.layout import IMAGES

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]|^[. ~]|[. ]$')
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|__macosx|thumbs\.db|desktop\.ini", re.IGNORECASE
)
_LONGEST_BYTES = 150


def file_name(text: str) -> str:
    """One that every system allows, and that is neither hidden nor a way out of its folder."""
    name = _UNSAFE.sub("_", text.encode(errors="replace")[:_LONGEST_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or _RESERVED.fullmatch(name) else name


def for_xml(text: str) -> str:
    return re.sub("[\x00-\x08\x0b-\x1f\ufffe\uffff]", "_", text.strip()) or "_"


def for_kitti(text: str) -> str:
    name = "".join(
        "_" if c.isspace() or unicodedata.category(c) == "Cc" or c == "\ufeff" else c for c in text
    )
    return f"{name}_" if name.lower() == "dontcare" else name


def renamed(
    labels: Iterable[str], mend: Callable[[str], str], *, in_any_case: bool = False
) -> dict[str, str]:
    """No two get the same name, and those that need no mending keep theirs."""
    taken = Taken(plain if in_any_case else str)
    return {
        label: taken.new(mend(label)) for label in sorted(labels, key=lambda one: (mend(one) != one, one))
    }


class Taken:
    def __init__(self, spell: Callable[[str], str] = plain) -> None:
        self._spell = spell
        self._uses: dict[str, int] = {}

    def new(self, wanted: str) -> str:
        name = wanted
        while self._spell(name) in self._uses:
            self._uses[self._spell(wanted)] += 1
            name = f"{wanted}-{self._uses[self._spell(wanted)]}"
        self._uses[self._spell(name)] = 1
        return name

    def stem(self, image_name: str) -> str:
        name = PurePosixPath(image_name.replace("\\", "/")).name
        while name.lower().endswith(IMAGES):
            name = name.rpartition(".")[0]
        name = file_name(name)
        return self.new(name.replace(".", "_") if name.lower().endswith(IMAGES) else name)
