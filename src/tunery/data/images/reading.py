"""Tells how a source of images is laid out, and reads it."""

from tunery.data.dataset import Dataset
from tunery.data.images import class_folders, mask_files, voc
from tunery.data.images.collecting import collect
from tunery.data.images.entries import Found
from tunery.data.images.shelf import Shelf
from tunery.data.request import Request
from tunery.data.sources.files import DataFile
from tunery.specs.registry import IMAGE_CLASSIFICATION, OBJECT_DETECTION, SEMANTIC_SEGMENTATION


def read_images(files: list[DataFile], request: Request) -> Dataset:
    request.report.noun = "image"
    return collect(_find(Shelf(files, request)), request)


def _find(shelf: Shelf) -> Found:
    task = shelf.request.task
    images, masks = mask_files.separate(shelf)
    found = voc.find(shelf, images) if task in (None, OBJECT_DETECTION) else None
    found = found or (
        mask_files.find(shelf, images, masks) if task in (None, SEMANTIC_SEGMENTATION) else None
    )
    shelf.images = images
    found = found or (class_folders.find(shelf) if task in (None, IMAGE_CLASSIFICATION) else None)
    if found is None and shelf.request.labelled:
        raise shelf.request.report.error("its images have no labels.")
    return found or class_folders.unlabelled(shelf)
