"""The specs of `evaluate` and `predict`. A value of None comes from the model's own training."""

from pydantic import Field

from tunery.specs.base import Section
from tunery.specs.common import MOST_TOKENS, ActionSpec, MaxLength, Precision
from tunery.specs.images import DetectOptions


class GenerateOptions(Section):
    """How text is written (chat, language modeling and text to text)."""

    max_new_tokens: int = Field(512, ge=1, le=MOST_TOKENS, description="The longest reply, in tokens.")
    temperature: float = Field(
        0.0, ge=0, le=10, description="0 always takes the likeliest token; more gives more varied replies."
    )
    top_p: float = Field(
        1.0, gt=0, le=1, description="Above temperature 0, draw only from this much of the probability."
    )
    seed: int = Field(0, ge=0, le=2**32 - 1, description="Decides the draws above temperature 0.")


class CompareOptions(Section):
    """What is written and compared, besides the loss (chat and preference)."""

    replies: int = Field(
        32, ge=0, le=100_000, description="How many replies to write and score, spread over the data."
    )
    with_baseline: bool = Field(True, description="Score the baseline too. Pairs always need it.")


class InferenceSpec(ActionSpec):
    max_length: MaxLength = None
    precision: Precision | None = Field(
        None, description="Number format of the weights. Unset: fp32, but 16 bits for decoders on CUDA."
    )
    fast_path: bool = Field(True, description="Skip the work that cannot change the result.")
    detect: DetectOptions = DetectOptions()


class EvaluateSpec(InferenceSpec):
    """Score a model on labelled examples."""

    baseline: str | None = Field(
        None,
        min_length=1,
        max_length=4096,
        description="A chat model to compare with. Unset: the one that this was tuned from.",
    )
    compare: CompareOptions = CompareOptions()
    generate: GenerateOptions = GenerateOptions()


class PredictSpec(InferenceSpec):
    """Run a model on new inputs."""

    generate: GenerateOptions = GenerateOptions()
