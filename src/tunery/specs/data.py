"""Settings that say how to read a data file."""

from pydantic import Field

from tunery.specs.base import Section


class DataOptions(Section):
    """How to read the data. Whatever is unset is recognised from the file."""

    header: bool | None = Field(None, description="Whether a table's first row names its columns.")
