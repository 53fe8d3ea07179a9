"""The files of a folder or a zip archive. An archive is read in place, so its names never become paths."""

import os
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

from tunery.data import limits
from tunery.data.request import Request
from tunery.data.sources.files import DataFile

_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800


def folder_files(folder: Path, request: Request) -> list[DataFile]:
    def refuse(error: OSError) -> None:
        raise request.report.error(f"{error.filename} cannot be read: {error.strerror}.")

    files, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        # A link may lead back to a folder above it.
        visited.add(Path(parent).resolve())
        folders[:] = sorted(
            name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited
        )
        for path in (Path(parent, name) for name in names):
            if not (path.is_fifo() or path.is_socket()):
                files.append(DataFile.at(path, path.relative_to(folder).as_posix()))
        require_few(len(files), request)
    return files


def open_archive(stream: IO[bytes], request: Request) -> zipfile.ZipFile:
    """Refuses by the sizes that the archive states. zipfile never gives more bytes than those."""
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise request.report.error("this file is damaged or cut short. Copy or save it again.") from None
    members = archive.infolist()
    require_few(len(members), request)
    if any(member.flag_bits & _ENCRYPTED for member in members):
        raise request.report.error("this archive has a password. Unpack it, and name the folder.")
    size = sum(member.file_size for member in members)
    request.require_size(size)
    request.count_unpacked(size)
    return archive


def archive_files(archive: zipfile.ZipFile, on_disk: str | None = None) -> list[DataFile]:
    return [
        DataFile(_name_of(member), partial(archive.open, member), True, on_disk, member.filename)
        for member in archive.infolist()
        if member.filename and not member.filename.endswith(("/", "\\"))
    ]


def _name_of(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/").lstrip("/")
    if member.flag_bits & _NAME_IS_UTF8:
        return name
    try:  # macOS and Linux write UTF-8 without saying so.
        return name.encode("cp437").decode()
    except UnicodeError:
        return name


def require_few(files: int, request: Request) -> None:
    if files > limits.MAX_FILES:
        raise request.report.error(f"it holds more than {limits.MAX_FILES:,} files. Use a part of it.")
