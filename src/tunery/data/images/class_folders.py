"""A folder for each class, or images with no labels at all."""

from collections import Counter

from tunery.data.images.entries import Entry, Found
from tunery.data.images.mask_files import MASK_FOLDER
from tunery.data.images.parts import one_part, split_level, wanted_images
from tunery.data.images.shelf import Shelf
from tunery.data.request import split_named_in
from tunery.data.sources.files import DataFile
from tunery.specs.errors import some
from tunery.specs.registry import IMAGE_CLASSIFICATION

_OF_IMAGES = ("images", "imgs", "img", "jpegimages")


def find(shelf: Shelf, images: list[DataFile]) -> Found | None:
    images = wanted_images(images, shelf)
    if (level := _class_level(images, shelf)) is None:
        return None
    entries = [
        Entry(image.name, image, image.path.parts[level] if len(image.path.parts) > level + 1 else None)
        for image in one_part(images, shelf)
    ]
    return Found(IMAGE_CLASSIFICATION, "folders", entries)


def unlabelled(shelf: Shelf, images: list[DataFile]) -> Found:
    entries = [Entry(image.name, image) for image in one_part(images, shelf)]
    return Found(shelf.request.task or IMAGE_CLASSIFICATION, "images", entries)


def may_mislead(labels: list[str]) -> bool:
    """Whether folders of these names could be taken for something other than classes."""
    return len(labels) < 2 or any(
        label.lower() in _OF_IMAGES or split_named_in(label) or MASK_FOLDER.search(label.lower())
        for label in labels
    )


def _class_level(images: list[DataFile], shelf: Shelf) -> int | None:
    """The outermost folders that differ, and are not splits."""
    request, splits = shelf.request, split_level(images)
    folders = Counter(image.path.parts[:-1] for image in images)
    varied = []
    for level in range(max(map(len, folders))):
        names = Counter[str]()
        for folder, files in folders.items():
            names.update({folder[level]: files} if len(folder) > level else {})
        # Some archives repeat a split's name, as in seg_train/seg_train/forest.
        is_split = splits is not None and all(
            level == splits or (level > splits and folder[level] == folder[splits])
            for folder in folders
            if len(folder) > level
        )
        if len(names) > 1 and not is_split:
            varied.append((level, names))
    if len(varied) > 1 and request.labelled:
        request.report.warn(f"the outer folders ({some(varied[0][1])}) were taken as the labels.")
    if varied:
        # Folders called "images" and "labels" are a layout that was not understood.
        return None if any(name.lower() in _OF_IMAGES for name in varied[0][1]) else varied[0][0]
    # A lone folder may only wrap the images, so it is a class just where one must be found.
    deepest = max(folders, key=len)
    is_needed = request.labelled and request.task == IMAGE_CLASSIFICATION
    if not (deepest and is_needed) or deepest[-1].lower() in _OF_IMAGES or split_named_in(deepest[-1]):
        return None
    request.report.warn(f"its one folder, {deepest[-1]}, was taken as the label.")
    return len(deepest) - 1
