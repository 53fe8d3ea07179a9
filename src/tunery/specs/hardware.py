"""The machine that a user describes."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from tunery.specs.base import Section

_UNITS = {"m": 1e-3, "mi": 2**20 / 1e9, "g": 1.0, "gi": 2**30 / 1e9, "t": 1e3, "ti": 2**40 / 1e9}


def _in_gigabytes(size: object) -> object:
    found = (
        re.fullmatch(r"(\d+(?:\.\d+)?) ?([mgt]i?)b?", size.strip().lower()) if isinstance(size, str) else None
    )
    return float(found[1]) * _UNITS[found[2]] if found else size


Gigabytes = Annotated[float | None, BeforeValidator(_in_gigabytes)]


class HardwareOptions(Section):
    """For plan, another machine; for train, the most to use of this one. Unset: as this machine has."""

    gpu: str | None = Field(
        None, min_length=1, max_length=100, description="A GPU's name, such as T4 or A100-80GB; or 'none'."
    )
    gpu_memory: Gigabytes = Field(None, gt=0, le=1e5, description="In GB, or with a unit, as in 24GiB.")
    memory: Gigabytes = Field(None, gt=0, le=1e6, description="Main memory, in GB or with a unit.")
    cores: int | None = Field(None, ge=1, le=4096, description="Physical CPU cores.")
