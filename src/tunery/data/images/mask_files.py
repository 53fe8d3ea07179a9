"""Tells masks from images, and pairs them."""

import re

import numpy as np

from tunery.data.images.boxes import warn_of_orphans
from tunery.data.images.class_names import mask_names
from tunery.data.images.entries import Entry, Found
from tunery.data.images.masks import values_of
from tunery.data.images.parts import one_part
from tunery.data.images.shelf import Shelf, pairs
from tunery.data.images.viewing import opened
from tunery.data.media.finding import plain
from tunery.data.media.stored import content_of_file
from tunery.data.rows import BadRow
from tunery.data.sources.files import DataFile
from tunery.specs.registry import IMAGE_CLASSIFICATION, SEMANTIC_SEGMENTATION

_MASK = r"masks?|labels?|annot(ation)?s?|anns?|gts?|gt(fine|coarse)|ground[ _-]?truths?|trimaps?"
MASK_FOLDER = re.compile(
    rf"(^|[\W_]|train|val|test)({_MASK})($|[\W_\d])|^(seg(mentation)?s?|semantic|targets?)$"
    r"|^segmentation(class|object)"
)
_MASK_MARK = (
    rf"[ ._-](gt(fine|coarse)_\w+|{_MASK}|seg(mentation)?|l|p|lab)$"
    r"|^(masks?|labels?|gt|seg)[ ._-]?(?=\d)|^mask[ ._-]"
)
_IMAGE_MARK = r"[ ._-](leftimg8bit|image|img|sat|rgb)$|^(image|img)[ ._-]?(?=\d)"
_MARKED, _EITHER_MARK = re.compile(_MASK_MARK), re.compile(f"{_MASK_MARK}|{_IMAGE_MARK}", re.IGNORECASE)
# These number each object, and not each class.
_INSTANCES = re.compile(r"(segmentationobject|instances?|panoptic)/|_instanceids\.")
_FILES_TRIED, _FEW_VALUES, _FLAT_SHARE = 5, 32, 0.6


def separate(shelf: Shelf) -> tuple[list[DataFile], list[DataFile]]:
    """The images and the masks. There are no masks unless they pair with images, and look like masks."""
    folders = {image.path.parts[:-1] for image in shelf.images}
    # A folder that holds everything says nothing of what is in it.
    shared = set.intersection(*({*enumerate(folder)} for folder in folders))
    of_masks = {
        folder
        for folder in folders
        if any(MASK_FOLDER.search(plain(name)) for _, name in {*enumerate(folder)} - shared)
    }
    images: list[DataFile] = []
    masks: list[DataFile] = []
    for file in shelf.images:
        is_marked = not of_masks and _MARKED.search(plain(file.path.stem))
        (masks if is_marked or file.path.parts[:-1] in of_masks else images).append(file)
    if not masks:  # a.jpg beside a.png
        masks = [file for file in images if file.suffix == ".png"]
        images = [file for file in images if file.suffix != ".png"]
        beside = {file.path.with_suffix("") for file in images}
        if 2 * sum(file.path.with_suffix("") in beside for file in masks) <= len(masks):
            return shelf.images, []
    tried = list(_pairs(images, masks).values())
    tried = tried[:: len(tried) // _FILES_TRIED + 1]
    is_asked = shelf.request.task == SEMANTIC_SEGMENTATION
    # Beside "bare", a folder called "mask" may be a class.
    are_apart = any(re.search("image|img", str(image.path.parent).lower()) for image in images)
    if shelf.request.task == IMAGE_CLASSIFICATION and of_masks and not are_apart:
        return shelf.images, []
    if tried and (is_asked or 2 * sum(map(_looks_like_mask, tried)) >= len(tried)):
        return images, masks
    return shelf.images, []


def find(shelf: Shelf, images: list[DataFile], masks: list[DataFile]) -> Found | None:
    if not masks:
        return None
    masks = shelf.preferred(masks)
    masks = [mask for mask in masks if not _INSTANCES.search(plain(mask.name))] or masks
    # Cityscapes has several for each image.
    for ending in ("_labeltrainids", "_labelids"):
        masks = [mask for mask in masks if plain(mask.path.stem).endswith(ending)] or masks
    paired = _pairs(images, masks)
    warn_of_orphans(masks, paired, "mask", shelf)
    chosen = one_part(images, shelf, "segmentation")
    entries = [Entry(image.name, image, paired.get(image.name)) for image in chosen]
    return Found(SEMANTIC_SEGMENTATION, "masks", entries, *mask_names(shelf))


def _pairs(images: list[DataFile], masks: list[DataFile]) -> dict[str, DataFile]:
    return pairs(images, masks, _EITHER_MARK) | pairs(images, masks, _MARKED) | pairs(images, masks)


def _looks_like_mask(file: DataFile) -> bool:
    try:
        values = values_of(opened(content_of_file(file)), as_colours=True)
    except BadRow:
        return False
    is_flat = np.count_nonzero(values[:, 1:] == values[:, :-1]) > _FLAT_SHARE * values.size
    return bool(is_flat or len(np.unique(values)) <= _FEW_VALUES)
