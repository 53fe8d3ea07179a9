"""What a server can do, for a program that builds its forms from it."""

from pydantic import BaseModel, Field

from tunery.specs.glossary import MetricFacts


class TaskEntry(BaseModel):
    name: str
    meaning: str
    kind: str = Field(description="The built-in task whose records and models it has.")
    metrics: list[str] = Field(description="The first is the one that people are shown.")
    inputs: list[str] = Field(description="The fields of a record that a prediction needs.")
    media: str | None = Field(description="The input that is a file, sent as a data: URL.")
    example: dict[str, str] = Field(description="A text for each other input.")
    chats: bool = Field(description="Whether its model answers at /v1/chat/completions.")
    lacks: list[str] = Field(description="The actions that do not apply to it.")


class ActionEntry(BaseModel):
    name: str
    description: str
    gives: str | None = Field(description="`model`, `data` or `predictions`.")
    file: str | None = Field(description="The usual name of the one file that it writes.")
    needs_model: bool
    needs_data: bool
    takes_eval: bool


class PresetEntry(BaseModel):
    name: str
    repository: str
    tasks: list[str] | None = Field(description="Null if any that its family can do.")


class Catalogue(BaseModel):
    tasks: list[TaskEntry]
    actions: list[ActionEntry]
    presets: list[PresetEntry]
    metrics: dict[str, MetricFacts]
