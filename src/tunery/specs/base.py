"""The parent of every spec."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Strict on the way in. Stored specs are read with `parsing.from_stored`, which skips unknown keys."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
