"""The parents of every request and reply."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Item = TypeVar("Item")

UNSTORABLE = re.compile("[\0\ud800-\udfff]")
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
MOST_FILES = 10_000
"""Of a dataset, a model or a job."""
Name = Annotated[
    str, Field(pattern=NAME_PATTERN, description="Letters, digits, dots, hyphens and underscores.")
]
Reference = Annotated[str, Field(min_length=1, max_length=200)]
Address = Annotated[str, Field(min_length=1, max_length=8000)]


class Request(BaseModel):
    """Strict, so that a mistyped key is reported. A reply may gain keys, which older clients skip."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Page(BaseModel, Generic[Item]):
    data: list[Item]
    next: str | None = Field(description="Give it as `after` for the next page. Null on the last.")


class Problem(BaseModel):
    """An error, as RFC 9457 has it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    request_id: str


class File(BaseModel):
    path: str
    bytes: int
    sha256: str


def is_plain_path(path: str) -> bool:
    """Whether it stays inside its folder, on every system."""

    def faults() -> Iterator[bool]:
        yield len(path) > 1000 or not path.isprintable() or "\\" in path or path[1:2] == ":"
        for part in path.split("/"):
            yield part in ("", ".", "..") or len(part.encode()) > 240

    return not any(faults())


def last_part(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def fingerprint(sha256_by_path: Mapping[str, str]) -> str:
    lines = (f"{sha256_by_path[path]}  {path}\n" for path in sorted(sha256_by_path))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def name_from(file_name: str) -> str:
    stem = re.sub(r"(\.[a-z]\w{1,6}){1,2}$", "", file_name, flags=re.IGNORECASE)
    stem = "".join(
        letter for letter in unicodedata.normalize("NFKD", stem) if not unicodedata.combining(letter)
    )
    return re.sub(r"[^A-Za-z0-9._-]+", "-", stem).strip("._-")[:100] or "data"
