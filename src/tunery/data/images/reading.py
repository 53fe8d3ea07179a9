"""Tells how a source of images is laid out, and reads it."""

import glob
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tunery.data.columns import Columns
from tunery.data.dataset import Dataset
from tunery.data.images import box_lines, class_folders, coco, mask_files, table_files, voc
from tunery.data.images.class_names import mask_names
from tunery.data.images.collecting import collect
from tunery.data.images.entries import Entry, Found
from tunery.data.images.marks import read_marks
from tunery.data.images.recognition import has_text, image_column, is_about_text
from tunery.data.images.shelf import Shelf
from tunery.data.images.tables import Table
from tunery.data.media.references import References
from tunery.data.names import NAMES
from tunery.data.recognition import recognise_task
from tunery.data.request import Request
from tunery.data.rows import Report
from tunery.data.sources.files import DataFile
from tunery.data.sources.layout import JSON, TABLE, leaving_out
from tunery.data.sources.listing import folder_files
from tunery.specs.errors import InputError, some
from tunery.specs.registry import (
    CORPUS_TASKS,
    IMAGE_CLASSIFICATION,
    IMAGE_TASKS,
    OBJECT_DETECTION,
    SEMANTIC_SEGMENTATION,
)
from tunery.storage.confinement import is_confined

_LAYOUTS = {
    IMAGE_CLASSIFICATION: "a folder for each class, or a table of paths and labels",
    OBJECT_DETECTION: "COCO, Pascal VOC, YOLO or KITTI labels",
    SEMANTIC_SEGMENTATION: "a folder of masks that are named as their images are",
}


def read_images(files: list[DataFile], request: Request, *, is_sure: bool = True) -> Dataset | None:
    """None if the images only go with some text. Unless it `is_sure`, only labels make them the data."""
    shelf = Shelf(files, request)
    if request.task not in (None, *IMAGE_TASKS):
        raise request.report.error(f"it holds images, and does not fit {request.task}, which needs text.")
    try:
        found = _find(shelf, is_sure)
    except table_files.AboutText:
        return None
    if found is None:
        return None
    require_wanted(request)
    request.report.noun = "image"
    return collect(replace(found, entries=_then_unlisted(found, shelf), marks=read_marks(shelf)), request)


def read_around(path: Path, request: Request) -> Dataset | None:
    """For a COCO file or a data.yaml that was named by itself."""
    if is_confined():
        raise request.report.error("it has only the labels. Upload a folder or a zip with the images too.")
    path = path.absolute()
    folder = path.parent.parent if "annotation" in path.parent.name.lower() else path.parent
    pattern = glob.escape(path.relative_to(folder).as_posix())
    request.options = request.options.model_copy(update={"files": pattern})
    request.task = request.task or OBJECT_DETECTION
    if not Shelf(files := folder_files(folder, request), request).images:
        raise request.report.error(
            f"it has only the labels, and there is no image in {folder}. Put them there."
        )
    return read_images(files, request)


def read_table(request: Request) -> Dataset | None:
    """From rows that have been read. None if they are text after all."""
    columns = Columns(request, request.report, nested=False)
    image = image_column(columns)
    if request.task is None and (image is None or is_about_text(columns, image)):
        if image in columns.called(*NAMES["image"]):
            _note_images(request)
        return None
    # A cell that is no image is then reported with its row.
    image = image or columns.find("image") or (columns.names[0] if len(columns.names) == 1 else None)
    if image is None:
        if has_text(columns):
            likely = recognise_task(columns) if request.labelled else None
            kind = f"data for {likely}" if likely not in (None, *CORPUS_TASKS) else "text"
            raise request.report.error(f"it looks like {kind}, and does not fit {request.task}.")
        raise columns.missing("image", request.task or "")
    require_wanted(request)
    found = Table(columns, image, References([], request.table), request).found()
    request.report.noun = "image"
    return collect(found, request)


def require_wanted(request: Request) -> None:
    if not request.takes_media:
        raise request.report.error(
            "it holds images, and this action works on text. `tunery data inspect` finds the broken "
            "and the repeated ones, and `tunery data convert --set unique=true` leaves those out."
        )


def _note_images(request: Request) -> None:
    if request.labelled and request.takes_media:
        request.report.warn(
            f"it was read as text. To learn from its images, add --task {IMAGE_CLASSIFICATION}."
        )


def _find(shelf: Shelf, is_sure: bool) -> Found | None:
    request = shelf.request
    images, masks = mask_files.separate(shelf)

    def boxes() -> Found | None:
        return coco.find(shelf, images) or voc.find(shelf, images) or box_lines.find(shelf, images)

    def listed() -> Found | None:
        found = table_files.find(shelf)
        if found and found.task == SEMANTIC_SEGMENTATION:
            found.names, found.names_file = mask_names(shelf)
        return found

    finders: list[tuple[str | None, Callable[[], Found | None]]] = [
        (OBJECT_DETECTION, boxes),
        (request.task, listed),
        (SEMANTIC_SEGMENTATION, lambda: mask_files.find(shelf, images, masks)),
        (IMAGE_CLASSIFICATION, lambda: class_folders.find(shelf, images) if is_sure else None),
    ]
    for task, find in finders:
        if request.task in (None, task) and (found := find()):
            if masks and request.labelled and request.task is None and found.task != SEMANTIC_SEGMENTATION:
                request.report.warn(f"it has masks too. To read those, add --task {SEMANTIC_SEGMENTATION}.")
            return found
    if not is_sure:
        return None
    if request.labelled:
        raise _no_labels(shelf)
    return class_folders.unlabelled(shelf, images)


def _no_labels(shelf: Shelf) -> InputError:
    request = shelf.request
    if request.task is None:
        others = [file.name for file in shelf.ending(*JSON, *TABLE, ".xml", ".txt")]
        tried = f", in {some(others, 3)} or elsewhere" if others else ""
        return request.report.error(
            f"its images have no labels that tunery knows{tried}. Give {'; or '.join(_LAYOUTS.values())}. "
            "`tunery data annotate` can label them."
        )
    trial = replace(request, task=None, labelled=False, report=Report(""))
    trial.allow_unpacking(request.packed_bytes)
    try:
        other = _find(Shelf(shelf.files, trial), is_sure=True)
    except (InputError, table_files.AboutText):
        other = None
    looks = f"it looks like data for {other.task}, and " if other and other.format != "images" else "it "
    return request.report.error(f"{looks}does not fit {request.task}, which needs {_LAYOUTS[request.task]}.")


def _then_unlisted(found: Found, shelf: Shelf) -> Iterator[Entry]:
    yield from found.entries
    if (listed := shelf.listed_by) is not None and not shelf.request.options.files:
        used = [image for image in shelf.images if image.name in listed or image.on_disk in listed]
        leaving_out(shelf.images, used, shelf.request, "that it does not list")
