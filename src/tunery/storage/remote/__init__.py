"""Files at remote addresses: in S3, GCS or Azure, or on the web."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tunery.specs.errors import InputError
from tunery.specs.service.base import is_plain_path
from tunery.storage.addresses import without_secrets
from tunery.storage.files import new_file
from tunery.storage.remote.access import BUCKET_KINDS, Access

Download = tuple[str, Callable[[], Iterator[bytes]]]


def is_remote(source: object) -> bool:
    if not isinstance(source, str) or source.startswith("https://huggingface.co/datasets/"):
        return False
    return is_bucket(source) or bool(re.match(r"https?://", source))


def is_bucket(source: object) -> bool:
    return isinstance(source, str) and "://" in source and source.partition("://")[0] in BUCKET_KINDS


def fetch(
    url: str,
    folder: Path,
    access: Access,
    most_bytes: int,
    choose: Callable[[list[str]], list[str]] = lambda names: names,
) -> list[Path]:
    """Copies a file, or the chosen ones of all below a prefix, into `folder`."""
    from tunery.storage.remote import buckets, web

    downloads = dict(buckets.downloads(url, access) if is_bucket(url) else [web.download(url, access)])
    written, size = [], 0
    for name in choose(list(downloads)):
        if not is_plain_path(name) or any(parent.as_posix() in downloads for parent in Path(name).parents):
            raise InputError(f"{without_secrets(url)}: {name[:200]!r} cannot be a file's name. Rename it.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with new_file(folder / name) as file:
            for chunk in downloads[name]():
                if (size := size + len(chunk)) > most_bytes:
                    raise InputError(
                        f"{without_secrets(url)} is larger than the {most_bytes:,} bytes that there is room "
                        "for. Use a part of it."
                    )
                file.write(chunk)
        written.append(folder / name)
    return written
