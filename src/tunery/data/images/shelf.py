"""The files of a source of images, sorted by what they are for, and paired by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from tunery.data import limits
from tunery.data.decoding import Text
from tunery.data.media.finding import plain
from tunery.data.request import Request
from tunery.data.rows import BadRow
from tunery.data.sources.files import DataFile, first_bytes, unpacked
from tunery.data.sources.layout import IMAGES, matching, without_clutter

# They tell an image from its label, and say nothing of which image it is.
_ROLE = re.compile(
    r"(jpe?g|png)?(images?|imgs?)|photos?|rgb|leftimg8bit|labels?|annot(ation)?s?|anns?|xmls?|masks?|gt"
    r"|gtfine|gtcoarse|ground_?truths?|seg(mentation)?s?(class)?|trimaps?|dir"
)


class Shelf:
    def __init__(self, files: Iterable[DataFile], request: Request) -> None:
        self.request = request
        self.files = without_clutter({file.name: file for file in files}.values())  # A zip may repeat a name.
        self.images = self.ending(*IMAGES)
        self.listed_by: set[str] | None = None
        """Where one file lists the images, the names or paths of those that it has listed so far."""

    def ending(self, *suffixes: str) -> list[DataFile]:
        return [file for file in self.files if file.suffix in suffixes]

    def is_of_an_image(self, file: DataFile) -> bool:
        """Beside test.jpg, test.txt is no list of images."""
        return file.path.stem in self._stems

    @cached_property
    def _stems(self) -> set[str]:
        return {image.path.stem for image in self.images}

    def preferred(self, files: list[DataFile]) -> list[DataFile]:
        """Those that data.files names, if it names any of them."""
        pattern = self.request.options.files
        return (matching(files, pattern) if pattern else files) or files

    def is_asked_for(self, file: DataFile) -> bool:
        pattern = self.request.options.files
        return bool(pattern and matching([file], pattern))

    @contextmanager
    def reading(self, file: DataFile) -> Iterator[None]:
        """Whatever is reported meanwhile names the file."""
        report = self.request.report
        before, report.file = report.file, file.name
        try:
            yield
        except BadRow as problem:
            raise report.error(str(problem)) from None
        finally:
            report.file = before

    def start_of(self, file: DataFile, size: int = 4096) -> str:
        """Enough to tell its format by."""
        with self.reading(file), unpacked(file, self.request) as stream:
            return first_bytes(stream, size).replace(b"\0", b"").decode("ascii", "ignore")

    def text_of(self, file: DataFile) -> str:
        with self.reading(file), unpacked(file, self.request) as stream:
            if stream.seek(0, 2) > limits.MAX_LABEL_FILE_BYTES:
                raise BadRow(f"it has more than {limits.MAX_LABEL_FILE_BYTES:,} bytes, which is the limit.")
            return "".join(Text(stream, self.request.options.encoding, self.request.report).chunks())


def pairs(
    images: Sequence[DataFile], labels: Sequence[DataFile], mark: re.Pattern[str] | None = None
) -> dict[str, DataFile]:
    """From an image's name to the file of the same stem. `mark` is what either stem may add to that."""

    def stem(file: DataFile) -> str:
        bare = file.path.stem
        # As in a.jpg.xml.
        bare = bare.rpartition(".")[0] if bare.lower().endswith(IMAGES) else bare
        return plain(mark.sub("", bare) if mark else bare)

    by_stem, by_place = defaultdict(list), defaultdict(list)
    for file in labels:
        by_stem[stem(file)].append(file)
        by_place[stem(file), _place(file)].append(file)
    uses = Counter(map(stem, images))
    found = {}
    for image in images:
        name = stem(image)
        if near := by_place.get((name, _place(image))) or (uses[name] == 1 and by_stem.get(name)):
            found[image.name] = max(near, key=lambda file: _likeness(image, file))
    return found


def _place(file: DataFile) -> tuple[str, ...]:
    folders = re.sub(r"\b(image|label)_2\b", "", plain(str(file.path.parent)))  # KITTI's camera
    return tuple(word for word in re.split(r"[\W_]+", folders) if word and not _ROLE.fullmatch(word))


def _likeness(one: DataFile, other: DataFile) -> tuple[bool, int]:
    return one.path.stem == other.path.stem, len(set(one.path.parts[:-1]) & set(other.path.parts[:-1]))
