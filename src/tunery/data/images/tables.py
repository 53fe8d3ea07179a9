"""A table with a row for each image, or for each box."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tunery.data.columns import Columns
from tunery.data.embedded import reference_in
from tunery.data.images import recognition
from tunery.data.images.boxes import numbers
from tunery.data.images.cells import boxes_in, classes_in, label_in
from tunery.data.images.entries import Box, Boxes, Entry, Found
from tunery.data.images.marks import marks_of
from tunery.data.media.references import References
from tunery.data.names import NAMES
from tunery.data.provenance import MARKS
from tunery.data.request import Request
from tunery.data.rows import BadRow, Row, Rows, UnusableRow, quoted
from tunery.data.values import is_blank
from tunery.specs.registry import IMAGE_CLASSIFICATION, OBJECT_DETECTION, SEMANTIC_SEGMENTATION

_FIELDS = {IMAGE_CLASSIFICATION: "label", OBJECT_DETECTION: "objects", SEMANTIC_SEGMENTATION: "mask"}


class Table:
    def __init__(self, columns: Columns, image: str, references: References, request: Request) -> None:
        self._columns, self._image, self._references, self._request = columns, image, references, request
        self.task = request.task or recognition.task_of(columns)
        self._edges = recognition.edges_of(columns) if self.task == OBJECT_DETECTION else []
        self._field = "label" if self._edges else _FIELDS[self.task]
        self.answers = self._answer_column()
        self._name = next((name for name in columns.called(*NAMES["file_name"]) if name != image), None)

    def found(self) -> Found:
        request, columns = self._request, self._columns
        if not self.answers and request.labelled:
            likely = recognition.task_of(columns)
            # Images with no answer at all count as that task's too.
            if likely != self.task and (likely != IMAGE_CLASSIFICATION or columns.find("label")):
                raise request.report.error(f"it looks like data for {likely}, and does not fit {self.task}.")
            raise columns.missing(self._field, self.task)
        columns.use(image=self._image, **{self._field: self.answers})
        entries = self._by_box(request.rows) if self._edges else self._by_image()
        return Found(self.task, request.rows.format, entries, columns=columns.used)

    def _answer_column(self) -> str | None:
        columns = self._columns
        if self._field == "mask":
            return recognition.mask_column(columns)
        if (named := columns.find(self._field)) or self._field == "objects" or not columns.labelled:
            return named
        others = (
            self._image,
            *self._edges,
            *MARKS,
            *columns.called(*NAMES["file_name"], "width", "height", "split"),
        )
        guesses = [name for name in columns.names if name not in others]
        guesses = guesses if len(guesses) == 1 else [name for name in guesses if name in columns.labels]
        if len(guesses) != 1 or guesses[0] not in columns.labels:
            return None
        if self.task == IMAGE_CLASSIFICATION and recognition.task_of(columns) != self.task:
            return None
        columns.report.warn(f"took label from {quoted(guesses[0])}. To change that, set data.columns.label.")
        return guesses[0]

    def _by_image(self) -> Iterator[Entry]:
        for place, written in self._request.rows.items:
            row = self._columns.view(written)
            try:
                yield self._answered(self._entry(place, row), row)
            except BadRow as problem:
                if self._request.labelled:
                    raise self._request.report.error(str(problem), place) from None
                yield self._entry(place, row)

    def _entry(self, place: str, row: Row) -> Entry:
        value, name = row.get(self._image), reference_in(row.get(self._name or ""))
        try:
            image = self._references.file(value, name[:4096] or place)
        except UnusableRow as reason:
            written = reference_in(value)
            return Entry(f"{place}: {quoted(written)}" if written else place, None, problem=str(reason))
        return Entry(place if image.name == place else f"{place}: {image.name}", image, marks=marks_of(row))

    def _answered(self, entry: Entry, row: Row) -> Entry:
        value = row.get(self.answers or "")
        if self.task == IMAGE_CLASSIFICATION:
            return replace(entry, answer=label_in(value))
        if self.task == OBJECT_DETECTION:
            return replace(entry, answer=boxes_in(value, self._request.options.bbox))
        try:
            mask = self._references.file(value, f"the mask of {entry.place}")
        except UnusableRow:
            return entry
        return replace(entry, answer=mask, classes=classes_in(row.get("classes")))

    def _by_box(self, rows: Rows) -> Iterator[Entry]:
        firsts: dict[str, tuple[str, Row]] = {}
        boxes = defaultdict(list)
        for place, written in rows.items:
            row = self._columns.view(written)
            firsts.setdefault(image := reference_in(row.get(self._image)), (place, row))
            edges = [row.get(name) for name in self._edges]
            try:
                if self.answers and not all(map(is_blank, edges)):
                    if (label := label_in(row.get(self.answers))) is None:
                        raise BadRow("this box has no label. Add one, or remove the row.")
                    x0, y0, x1, y1 = numbers(edges, "this box")
                    boxes[image].append(Box(label, (x0, y0, x1, y1)))
            except BadRow as problem:
                raise self._request.report.error(str(problem), place) from None
        rows.clear()
        for image, (place, row) in firsts.items():
            rows.add(place, {self._image: image})
            yield replace(self._entry(place, row), answer=Boxes(boxes[image]) if self.answers else None)
