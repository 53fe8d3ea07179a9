"""Settings that several actions share."""

from typing import Literal

from pydantic import Field, field_validator

from tunery.specs.base import Section
from tunery.specs.data import DataOptions
from tunery.specs.errors import suggest
from tunery.specs.registry import TASKS

Precision = Literal["fp32", "bf16", "fp16"]
MOST_TOKENS = 1_048_576


class ChatOptions(Section):
    """How a conversation becomes text (chat)."""

    template: str | None = Field(
        None,
        min_length=1,
        max_length=100_000,
        description="'plain', 'chatml', a Jinja template or a file that holds one. Unset: the model's own.",
    )


class AnswerOptions(Section):
    """How answers are looked for (question answering)."""

    stride: int | None = Field(
        None,
        ge=0,
        le=MOST_TOKENS,
        description="Tokens that neighbouring windows of a long context share. Unset: 128.",
    )
    max_answer_length: int | None = Field(
        None, ge=1, le=4096, description="The longest answer, in tokens. Unset: 30."
    )
    unanswerable: bool | None = Field(
        None, description="Whether the model may give no answer. Unset: if the data has such questions."
    )


class ActionSpec(Section):
    task: str | None = Field(
        None,
        description="What the model is to do. Unset: recognised from the model and the data.",
        json_schema_extra={"enum": [*TASKS, None]},
    )
    model: str | None = Field(
        None, min_length=1, max_length=4096, description="A folder, a name on the hub, or a preset."
    )
    device: str | None = Field(
        None,
        pattern=r"^(cpu|mps|cuda(:\d{1,2})?)$",
        description="cpu, cuda, cuda:N or mps. Unset: the fastest one present.",
    )
    data: DataOptions = DataOptions()
    chat: ChatOptions = ChatOptions()
    qa: AnswerOptions = AnswerOptions()

    @field_validator("task")
    @classmethod
    def _is_known(cls, task: str | None) -> str | None:
        if task is not None and task not in TASKS:
            raise ValueError(f"there is no such task. {suggest(task, TASKS)}")
        return task
