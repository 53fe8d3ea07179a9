"""A folder in S3, GCS or Azure."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import obstore
from obstore import exceptions

from tunery.specs.errors import InputError
from tunery.specs.service.base import MOST_FILES
from tunery.storage.addresses import without_secrets
from tunery.storage.remote import Download
from tunery.storage.remote.access import BUCKET_KINDS, Access, Unreachable

_ADDRESS = re.compile(
    r"(\w+)://([A-Za-z0-9][\w.-]*(?:@[a-z0-9]+\.\w+\.core\.windows\.net)?)(?:/(.*))?", re.ASCII
)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT")
_PART_BYTES, _MOST_PARTS = 8 << 20, 9_000
_RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=20)}


class Bucket:
    """Making one checks the address and the credential's form, and calls nobody."""

    def __init__(self, url: str, access: Access) -> None:
        self.url = without_secrets(url).rstrip("/")
        if not (parts := _ADDRESS.fullmatch(url)) or parts[1] not in BUCKET_KINDS:
            raise InputError(
                f"{self.url[:200]} is no bucket's address. Write it as s3://BUCKET/PATH, gs://… or az://…."
            )
        access.require_fit(url)
        self.prefix = (parts[3] or "").strip("/")
        config = access.store_config(BUCKET_KINDS[parts[1]])
        endpoints = [config.get("endpoint", ""), *(os.environ.get(name, "") for name in _ENDPOINT_VARIABLES)]
        options: Any = {
            "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
            # The default limit is on a whole transfer, which a large file would exceed.
            "timeout": timedelta(days=1),
            "read_timeout": timedelta(seconds=120),
        } | ({"proxy_url": access.proxy} if access.proxy else {})
        try:
            self._store = obstore.store.from_url(
                f"{parts[1]}://{parts[2]}", client_options=options, retry_config=_RETRIES, **config
            )
        except (exceptions.BaseError, ValueError):
            raise InputError(
                f"Cannot use {self.url}: the credential is missing or malformed. Azure needs an account's "
                "name and key, and GCS the JSON text of a service account's key."
            ) from None

    def names(self) -> list[str]:
        """Of the files below the address."""
        paths = {entry["path"]: entry["size"] for entry in self._entries()}
        # Consoles mark a folder with an empty object.
        folders = {self.prefix, *(parent.as_posix() for path in paths for parent in Path(path).parents)}
        files = (path for path, size in paths.items() if size or path not in folders)
        return sorted(path.removeprefix(self.prefix).lstrip("/") for path in files)

    def version(self) -> str:
        """Changes whenever a file below the address does."""
        return repr([(entry["path"], entry["e_tag"]) for entry in self._entries()])

    def stamps(self) -> dict[str, str]:
        """For each file below the address, a text that changes whenever it does."""
        return {
            one["path"].removeprefix(self.prefix).lstrip("/"): one["e_tag"] or "" for one in self._entries()
        }

    def holds(self, name: str) -> bool:
        with self._explained(), suppress(FileNotFoundError):
            return bool(obstore.head(self._store, self._key(name))["size"])
        return False

    def read(self, name: str) -> Iterator[bytes]:
        with self._explained():
            yield from obstore.get(self._store, self._key(name)).stream(1 << 20)

    def write(self, name: str, path: Path) -> None:
        part = max(_PART_BYTES, path.stat().st_size // _MOST_PARTS)
        with self._explained(f"The bucket of {self.url} does not exist. Create it, or correct the address."):
            obstore.put(self._store, self._key(name), path, chunk_size=part, max_concurrency=4)

    def remove(self, name: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            obstore.delete(self._store, self._key(name))

    def _entries(self) -> list[Any]:
        with self._explained():
            found = chain.from_iterable(obstore.list(self._store, self.prefix or None, chunk_size=1000))
            entries = list(islice(found, MOST_FILES + 1))
        if len(entries) > MOST_FILES:
            raise InputError(f"{self.url} holds more than {MOST_FILES:,} files. Pack them in a zip file.")
        return entries

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}".strip("/")

    @contextmanager
    def _explained(self, absence: str | None = None) -> Iterator[None]:
        """The library's own words may quote a signed address, so they are never passed on."""
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            status = int(found[1]) if (found := re.search(r"status code: (\d{3})", str(error))) else None
            if isinstance(error, FileNotFoundError) or status == 404:
                raise InputError(
                    absence or f"There is nothing at {self.url}. Check the bucket and the path."
                ) from None
            denied = exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
            if isinstance(error, denied) or status in (400, 401, 403):
                raise InputError(
                    f"The store refused access to {self.url}. "
                    "Check the credential, its rights and its region."
                ) from None
            if isinstance(error, exceptions.InvalidPathError | ValueError):
                raise InputError(
                    f"{self.url} is no valid path. Leave out '..' and doubled slashes."
                ) from None
            if "redirect" in str(error):
                raise InputError(
                    f"{self.url} is in another region. Name that in the credential, or AWS_REGION."
                ) from None
            raise Unreachable(
                f"The store of {self.url} {f'answered {status}' if status else 'cannot be reached'}. "
                "Check its endpoint, the credentials and the network."
            ) from None
        except BaseException as error:
            if type(error).__name__ != "PanicException":
                raise
            raise InputError(
                f"The endpoint or the credential for {self.url} is malformed. Correct it."
            ) from None


def downloads(url: str, access: Access) -> list[Download]:
    bucket = Bucket(url, access)
    if bucket.prefix and not url.endswith("/") and bucket.holds(""):
        return [(bucket.prefix.rpartition("/")[2], partial(bucket.read, ""))]
    if not (names := bucket.names()):
        raise InputError(f"There is nothing at {bucket.url}. Check the bucket and the path.")
    return [(name, partial(bucket.read, name)) for name in names]
