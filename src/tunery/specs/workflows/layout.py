"""Where in a command's folder each thing is that it sees at a path of its own."""

from pathlib import PurePosixPath

from pydantic import BaseModel

from tunery.specs.workflows.format import INPUT_FOLDER, OUTPUT_FOLDER, Task

OUTPUT = "output"


class Place(BaseModel):
    source: str
    """Relative to the folder."""
    target: str
    is_file: bool = False


def places_of(task: Task) -> list[Place]:
    """Outer ones first. Whatever lies in a folder of these needs no place of its own."""
    folders = {OUTPUT_FOLDER: OUTPUT} | {
        f"{INPUT_FOLDER}/{place}": f"input-{place}" for place in range(len(task.inputs))
    }
    mounted = [path for path in task.credentials.values() if isinstance(path, str)]
    places = [Place(source=source, target=target) for target, source in folders.items()]
    others = [(path, False) for path in (*mounted, *(one.path for one in task.checkpoint))]
    for number, (path, is_file) in enumerate([*sorted(others), *((file.path, True) for file in task.files)]):
        if source_of(path, places) is None:
            places.append(Place(source=f"mount-{number}", target=path, is_file=is_file))
    return places


def source_of(path: str, places: list[Place]) -> str | None:
    for place in places:
        if PurePosixPath(path).is_relative_to(place.target):
            return str(place.source / PurePosixPath(path).relative_to(place.target))
    return None
