"""The spec and the result of `data curate`."""

from tunery.specs.common import DataSpec
from tunery.specs.results import WriteResult


class CurateSpec(DataSpec):
    """Clean a corpus."""


class CurateResult(WriteResult):
    pass
