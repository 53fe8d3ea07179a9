"""The spec of `export`."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from tunery.specs.base import Section
from tunery.specs.common import ActionSpec, EvalData, MaxLength

Format = Literal["hf", "onnx", "gguf", "triton", "tensorrt"]
ExportPrecision = Literal["fp32", "bf16", "fp16", "int8"]
PRECISIONS: dict[Format, tuple[ExportPrecision, ...]] = {
    "hf": ("fp32", "bf16", "fp16"),
    "onnx": ("fp32", "fp16", "int8"),
    "gguf": ("fp16", "int8", "fp32"),
    "triton": ("fp32", "fp16", "int8"),
    "tensorrt": ("fp16", "fp32", "int8"),
}
"""The first of each is its default."""
REPOSITORIES: tuple[Format, ...] = ("triton", "tensorrt")
"""The formats whose folder is a Triton model repository."""

MaxDrop = Annotated[
    float, Field(ge=0, le=100, description="The points, out of 100, of the task's metric that may be lost.")
]


class Int8Options(Section):
    """How activations are brought to 8 bits in ONNX (precision: int8)."""

    method: Literal["dynamic", "calibrated"] | None = Field(
        None,
        description="Scales found for each request, or fixed from your data. Unset: dynamic, but "
        "calibrated for convolutions, and for TensorRT, which has no other.",
    )
    rows: int = Field(64, ge=1, le=100_000, description="The examples that scales are measured on.")


class TritonOptions(Section):
    """The model repository (format: triton or tensorrt)."""

    name: str = Field(
        "model",
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$",
        description="a name of letters, digits, _ and -.",
    )
    version: int | None = Field(
        None, ge=1, le=1_000_000, description="Set it to add this version to an earlier export. Unset: 1."
    )
    backend: Literal["onnxruntime", "python"] = Field(
        "onnxruntime", description="onnxruntime takes token ids; python takes raw text, and gives answers."
    )
    max_batch_size: int = Field(32, ge=1, le=65_536, description="The most rows that are computed at once.")
    max_queue_delay_microseconds: int = Field(
        100, ge=0, le=60_000_000, description="How long a request waits for others to share its batch."
    )


class ExportSpec(ActionSpec):
    """Write a model for another runtime, and check there that it still answers as it did."""

    format: Format = Field("onnx", description="hf, onnx, gguf, triton or tensorrt.")
    precision: ExportPrecision | None = Field(
        None, description="Number format of the weights. Unset: fp32, but fp16 for gguf and tensorrt."
    )
    max_length: MaxLength = None
    max_drop: MaxDrop = 1.0
    max_difference: float | None = Field(
        None,
        gt=0,
        le=100,
        description="How far the outputs may move, relative to their spread. Unset: by the precision.",
    )
    eval: EvalData = EvalData()
    int8: Int8Options = Int8Options()
    triton: TritonOptions = TritonOptions()

    @field_validator("precision", mode="before")
    @classmethod
    def _as_gguf_spells_it(cls, precision: object) -> object:
        return {"f32": "fp32", "f16": "fp16", "q8_0": "int8"}.get(str(precision).lower(), precision)
