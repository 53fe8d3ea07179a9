"""Tells which images are for training, validation and testing, from folders and from lists."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from tunery.data.images.shelf import Shelf
from tunery.data.media.finding import Finder
from tunery.data.request import TRAIN, split_named_in
from tunery.data.rows import quoted
from tunery.data.sources.files import DataFile
from tunery.data.sources.layout import leaving_out, matching
from tunery.specs.errors import count, some

LIST = re.compile(r"(train|val|valid|validation|trainval|test)\.txt", re.IGNORECASE)


def wanted_images(images: list[DataFile], shelf: Shelf) -> list[DataFile]:
    """Those that data.files names. It may name label files instead."""
    pattern = shelf.request.options.files
    if pattern and not matching(shelf.files, pattern):
        names = some(file.name for file in shelf.files)
        raise shelf.request.report.error(f"no file matches data.files, {quoted(pattern)}. It holds {names}.")
    return shelf.preferred(images)


def one_part(images: list[DataFile], shelf: Shelf, lists: str | None = None) -> list[DataFile]:
    """`lists` is the folder of ImageSets whose lists go first. Without it, lists are not looked for."""
    images = wanted_images(images, shelf)
    if (level := split_level(images)) is not None:
        parts = defaultdict(list)
        for image in images:
            if len(image.path.parts) > level + 1:
                parts[split_named_in(folder := image.path.parts[level]) or folder].append(image)
        return choose(parts, images, shelf)
    listed = _listed(images, shelf, lists) if lists else {}
    return choose(listed, images, shelf) if listed else images


def choose(parts: dict[str, list[DataFile]], images: list[DataFile], shelf: Shelf) -> list[DataFile]:
    chosen = parts[shelf.request.choose_split(parts)]
    leaving_out(images, [image for part in parts.values() for image in part], shelf.request)
    return chosen


def split_level(images: Sequence[DataFile]) -> int | None:
    """The depth of the folders that are splits. Beside "bus" and "car", "train" is a class."""
    folders = {image.path.parts[:-1] for image in images}
    for level in range(max(map(len, folders), default=0)):
        names = {folder[level] for folder in folders if len(folder) > level}
        splits = [split for split in map(split_named_in, names) if split]
        deep = {folder[level] for folder in folders if len(folder) > level + 1}
        is_over_classes = any(split_named_in(name) == TRAIN for name in deep) and len(deep) == 1
        if len(names) > 1 and (is_over_classes or (len(set(splits)) > 1 and 2 * len(splits) >= len(names))):
            return level
    return None


def _listed(images: list[DataFile], shelf: Shelf, first: str) -> dict[str, list[DataFile]]:
    """As in ImageSets/Main/train.txt, which has a stem a line, and Darknet's, which has a path."""
    folders: defaultdict[PurePosixPath, list[DataFile]] = defaultdict(list)
    for file in shelf.files:
        if LIST.fullmatch(file.path.name) and not shelf.is_of_an_image(file):
            folders[file.path.parent].append(file)
    if not folders:
        return {}
    lists = folders[max(folders, key=lambda folder: folder.name.lower() == first)]
    parts = {split_named_in(file.path.stem) or "trainval": named_in(file, images, shelf) for file in lists}
    if TRAIN not in parts and "trainval" in parts:
        held = {image.name for image in parts.get("validation", ())}
        parts[TRAIN] = [image for image in parts.pop("trainval") if image.name not in held]
    return {name: part for name, part in parts.items() if part}


def named_in(file: DataFile, images: list[DataFile], shelf: Shelf) -> list[DataFile]:
    finder, names, missing = Finder(images), set(), []
    for line in filter(str.strip, shelf.text_of(file).split("\n")):
        # Some lists add the label's path, or a class.
        found = finder.find(line, None) or finder.find(line.split()[0], None)
        found = found or finder.find(re.split(r"[/\\]", line)[-1], None)
        if len(found) == 1:
            names.add(found[0].name)
        else:
            missing.append(line.strip())
    if missing and not shelf.request.options.files:
        shelf.request.report.warn(
            f"{file.name} lists {count(len(missing), 'image')} that cannot be found ({some(missing, 3)})."
        )
    return [image for image in images if image.name in names]
