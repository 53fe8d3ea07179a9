"""Opens the images that a layout has found, and makes records of those that are whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tunery.data.dataset import Collector, Dataset
from tunery.data.images.boxes import objects_of
from tunery.data.images.copies import SKETCH_BYTES, originals
from tunery.data.images.entries import Boxes, Entry, Found
from tunery.data.images.examining import Examined, examine, room_for
from tunery.data.images.legend import Legend
from tunery.data.images.mask_values import Census, census_of
from tunery.data.images.masks import Mask, key_of
from tunery.data.images.renaming import Renaming
from tunery.data.media.threads import in_order
from tunery.data.request import Request
from tunery.data.rows import BadRow, Finding, UnusableRow
from tunery.data.sources.files import DataFile
from tunery.specs.records import Record
from tunery.specs.registry import SEMANTIC_SEGMENTATION
from tunery.storage.spool import Mapped, Spool

_Made = tuple[str, Record, bytes]
"""A place, its record and its image's sketch."""


@dataclass(frozen=True, eq=False)
class ImageDataset(Dataset):
    findings: Sequence[Finding] = ()
    """Of the warnings about single images and boxes."""


@dataclass(frozen=True)
class _Opened:
    entry: Entry
    image: Examined | None = None
    census: Census | None = None
    problem: str = ""
    """With the image, or else with its mask."""


def collect(found: Found, request: Request) -> Dataset:
    report, renaming = request.report, Renaming(request)
    collector, sketches, is_table = Collector(found.task), bytearray(), bool(request.rows.names)
    making = _Making(found, request, renaming)
    for place, record, sketch in making.with_classes() if found.task == SEMANTIC_SEGMENTATION else making:
        try:
            collector.add(place, record)
        except BadRow as problem:
            raise report.error(str(problem), place) from None
        sketches += sketch
        if not (is_table or request.labelled):
            request.rows.add(place, {"image": record["image"]["name"]})
    if not collector.entries:
        raise report.error(f"no image can be used for {found.task}: {' '.join(report.tallies())}")
    renaming.warn_of_idle_settings()
    request.rows.format = found.format
    digest, grid = collector.digest(), np.frombuffer(sketches, np.uint8).reshape(-1, SKETCH_BYTES)
    firsts = originals(digest.keys, grid, Mapped(collector.entries, lambda entry: entry[1]["image"]))
    return ImageDataset(
        name=report.name,
        task=found.task,
        format=found.format,
        entries=collector.entries,
        digest=replace(digest.with_copies(firsts), sketches=grid),
        examples=making.examples,
        warnings=report.warnings(),
        columns=found.columns,
        split=request.rows.split,
        splits=request.rows.splits,
        rows=None if request.labelled else request.rows,
        findings=report.findings(),
    )


class _Making(Iterable[_Made]):
    def __init__(self, found: Found, request: Request, renaming: Renaming) -> None:
        self._found, self._renaming = found, renaming
        self._report, self._labelled = request.report, request.labelled
        self.examples = 0

    def __iter__(self) -> Iterator[_Made]:
        for opened in in_order(_open, self._found.entries):
            self.examples += 1
            place, image = opened.entry.place, opened.image
            try:
                if image is None:
                    raise UnusableRow(opened.problem)
                marks = opened.entry.marks or self._found.marks.get(image.picture["sha256"], {})
                yield place, {"image": image.picture} | self._answer(opened, image) | marks, image.sketch
            except UnusableRow as reason:
                if not self._labelled:
                    # Each input has its line in the output, so none can be left out.
                    raise self._report.error(f"there is an image {reason}.", place) from None
                self._report.tally(f"set aside {{rows}} {reason}", place)

    def with_classes(self) -> Iterator[_Made]:
        """Which values are classes is known only once all the masks have been seen."""
        made: Spool[_Made] = Spool(self)
        unnamed = (record["census"] for _, record, _ in made if record.get("classes", {}) is None)
        legend = Legend(unnamed, self._found, self._renaming, self._report)
        for place, record, sketch in made:
            if census := record.pop("census", None):
                own = record.pop("classes")
                classes = legend.classes_in(census) if own is None else self._present(own, census)
                record["mask"] = Mask(**census["mask"], classes=classes)  # type: ignore[typeddict-item]
            yield place, record, sketch

    def _present(self, classes: dict[str, str], census: Census) -> dict[str, str]:
        held = {str(number) for number, *_ in census["values"]}
        held |= {key_of(colour, True) for _, colour, *_ in census["values"]}
        labels = {
            key: self._renaming.label(name, key, is_named=True)
            for key, name in classes.items()
            if key in held
        }
        return {key: label for key, label in labels.items() if label is not None}

    def _answer(self, opened: _Opened, image: Examined) -> Record:
        answer, place = opened.entry.answer, opened.entry.place
        if isinstance(answer, Boxes):
            labels = (self._renaming.label(box.label) for box in answer.boxes)
            kept = [replace(box, label=name) for box, name in zip(answer.boxes, labels, strict=True) if name]
            stated = replace(answer, boxes=kept)
            return {"objects": objects_of(stated, image.picture, image.orientation, place, self._report)}
        if opened.census:
            if opened.census["note"]:
                self._report.tally(opened.census["note"], place)
            return {"census": opened.census, "classes": opened.entry.classes}
        if isinstance(answer, str) and (label := self._renaming.label(answer)):
            return {"label": label}
        if not self._labelled:
            return {}
        lack = "with no mask" if self._found.task == SEMANTIC_SEGMENTATION else "with no label"
        raise UnusableRow(opened.problem or ("of a class in data.ignore" if answer else lack))


def _open(entry: Entry) -> _Opened:
    if entry.image is None:
        return _Opened(entry, problem=entry.problem)
    image = None
    try:
        image = examine(entry.image)
        if not isinstance(entry.answer, DataFile):
            return _Opened(entry, image)
        with room_for(image.picture):
            return _Opened(entry, image, census_of(entry.answer, image))
    except BadRow as problem:
        what = "whose mask cannot be used" if image else "that cannot be used"
        return _Opened(entry, image, problem=f"{what}: {str(problem).removesuffix('.')}")
