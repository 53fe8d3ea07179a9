"""Settings for models that see."""

from pydantic import Field

from tunery.specs.base import Section

SMALLEST_SIDE, LARGEST_SIDE = 16, 4096


class ImageOptions(Section):
    """How the model sees an image. Each is scaled to one size, with nothing cropped."""

    width: int | None = Field(
        None,
        ge=SMALLEST_SIDE,
        le=LARGEST_SIDE,
        description="In pixels. Unset: from the images and the model.",
    )
    height: int | None = Field(
        None, ge=SMALLEST_SIDE, le=LARGEST_SIDE, description="In pixels. Unset: in the images' usual shape."
    )
    layers: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="Keep only the lowest layers of a classifying transformer. Unset: as many as tell the "
        "classes apart best.",
    )
    mirror: bool | None = Field(
        None,
        description="Also learn from each image flipped left to right. Unset: for boxes and masks.",
    )


class DetectOptions(Section):
    """Which boxes are given (object detection)."""

    min_score: float = Field(0.5, ge=0, le=1, description="The least confidence of a box that is given.")
