"""The parts of a training spec that describe a model to be made from nothing."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from tunery.specs.amounts import Count, Seconds
from tunery.specs.base import Section
from tunery.specs.common import MOST_TOKENS
from tunery.specs.errors import InputError

Family = Literal["gpt2", "llama", "bert"]
USUAL_MASKED_SHARE = 0.15
WIDEST = 32_768


class ArchitectureOptions(Section):
    """A new model, with random weights. Setting any of these starts from nothing, and the rest are chosen."""

    family: Family | None = Field(
        None, description="gpt2, llama or bert. Unset: llama, or bert for masked-language-modeling."
    )
    parameters: Count = Field(
        None, ge=10_000, le=10**12, description="About how many weights, such as 500k, 10M or 1B."
    )
    time: Seconds = Field(
        None,
        gt=0,
        le=1e8,
        description="About how long to train, such as 10m. Size and steps are made to fit.",
    )
    layers: int | None = Field(None, ge=1, le=256, description="Transformer blocks.")
    heads: int | None = Field(None, ge=1, le=512, description="Attention heads. They must divide the width.")
    key_heads: int | None = Field(
        None, ge=1, le=512, description="Heads of keys and values, which must divide the heads (llama)."
    )
    width: int | None = Field(None, ge=8, le=WIDEST, description="The size of the hidden states.")
    feed_forward: int | None = Field(
        None, ge=8, le=8 * WIDEST, description="Inner width of a block. Unset: 4 widths, or 8/3 for llama."
    )
    context: int | None = Field(None, ge=8, le=MOST_TOKENS, description="The most tokens that it can read.")

    @field_validator("family", mode="before")
    @classmethod
    def _however_spelt(cls, family: object) -> object:
        name = str(family).lower().replace("-", "")
        return {"gpt": "gpt2"}.get(name, name) if isinstance(family, str) else family

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.key_heads and self.family in ("gpt2", "bert") and self.key_heads != self.heads:
            raise InputError(
                f"architecture.key_heads is for llama; in {self.family} each head has its own keys. "
                "Leave it out, or set architecture.family=llama."
            )
        self._require_whole_heads()
        if self.heads and self.key_heads and self.heads % self.key_heads:
            nearest = _nearest(self.key_heads, (n for n in range(1, self.heads + 1) if self.heads % n == 0))
            raise InputError(
                f"architecture.key_heads is {self.key_heads}, which does not divide the {self.heads} heads. "
                f"The nearest that works is key_heads={nearest}."
            )
        return self

    @property
    def head_step(self) -> int:
        """A head's size is a multiple of this: rotary positions turn pairs of values."""
        return 2 if self.family == "llama" else 1

    def heads_for(self, width: int) -> list[int]:
        return [n for n in range(1, min(width, 512) + 1) if width % (n * self.head_step) == 0]

    def _require_whole_heads(self) -> None:
        name = "heads" if self.heads else "key_heads"
        width, heads = self.width, self.heads or self.key_heads or 1
        if not width or width % (step := heads * self.head_step) == 0:
            return
        options = [f"width={_nearest(width, range(-(-8 // step) * step, WIDEST + 1, step))}"]
        if divisors := self.heads_for(width):
            suiting = [n for n in divisors if not self.heads or n % (self.key_heads or 1) == 0]
            options.insert(0, f"{name}={_nearest(heads, suiting or divisors)}")
        problem = (
            f"{heads} {name} do not divide a width of {width}"
            if width % heads
            else f"a width of {width} gives heads of an odd size, which llama's positions cannot turn"
        )
        raise InputError(f"architecture: {problem}. The nearest that works is {', or '.join(options)}.")


class TokenizerOptions(Section):
    """The tokenizer of a new model. Unless it has a source, it is trained on the training text."""

    vocabulary: Count = Field(
        None, ge=257, le=1_000_000, description="The most tokens to learn. Unset: by the amount of text."
    )
    lowercase: bool | None = Field(None, description="Whether to drop case and accents (bert). Unset: true.")
    source: str | None = Field(
        None, min_length=1, max_length=4096, description="A model whose tokenizer is taken as it is."
    )

    @model_validator(mode="after")
    def _is_trained_or_taken(self) -> Self:
        if self.source and (self.vocabulary or self.lowercase is not None):
            raise InputError(
                "tokenizer.source takes a tokenizer as it is, so vocabulary and lowercase cannot apply. "
                "Leave one out."
            )
        return self


class MaskingOptions(Section):
    """What is hidden from the model (masked language modeling)."""

    share: float = Field(
        USUAL_MASKED_SHARE, gt=0, lt=1, description="Of the tokens, in training. Scores always hide 0.15."
    )


class PretrainingSections(Section):
    architecture: ArchitectureOptions = ArchitectureOptions()
    tokenizer: TokenizerOptions = TokenizerOptions()
    masking: MaskingOptions = MaskingOptions()

    @property
    def describes_new_model(self) -> bool:
        return any(value is not None for _, value in (*self.architecture, *self.tokenizer))


def _nearest(wanted: int, choices: Iterable[int]) -> int:
    return min(choices, key=lambda choice: (abs(choice - wanted), -choice))
