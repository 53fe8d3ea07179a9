"""The body of a chat completion. What cannot be honoured is refused, and not ignored."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from jinja2 import TemplateError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from tunery.data.rows import BadRow, quoted
from tunery.serving.chat.decoding import Sampling
from tunery.serving.chat.writer import Writer
from tunery.serving.errors import Refusal
from tunery.specs.errors import suggest
from tunery.specs.records import Record
from tunery.tasks.chat.codec import TaskCodec as ChatCodec

_WITHOUT_EFFECT_ON_THE_REPLY = {
    *("metadata", "store", "service_tier", "user", "safety_identifier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention"),
}
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _StreamOptions(_Part):
    include_usage: bool = False


class _Named(_Part):
    name: str


class _NamedTool(_Part):
    function: _Named


class _PlainText(_Part):
    type: Literal["text"]


class WritingRequest(_Part):
    """What a chat completion and a text completion have in common."""

    model: str
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int = Field(0, ge=-1)
    seed: int | None = None
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    stop: Annotated[list[_Stop], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)] = Field(
        [], max_length=16
    )
    n: int = Field(1, ge=1, le=128)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()


Asked = TypeVar("Asked", bound=WritingRequest)


class ChatRequest(WritingRequest):
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["none", "auto", "required"] | _NamedTool = "auto"
    parallel_tool_calls: bool = True
    functions: list[dict[str, Any]] = []
    function_call: Literal["none", "auto"] | _Named = "auto"
    """These two are the older spelling of tools, in which a reply has one `function_call`."""
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    response_format: _PlainText | None = None
    modalities: list[Literal["text"]] = []

    @model_validator(mode="after")
    def _functions_as_tools(self) -> Self:
        if self.functions and self.tools:
            raise Refusal("Give tools or functions, and not both.", code="invalid_value", param="functions")
        if self.functions or self.function_call != "auto":
            choice = self.function_call
            self.tools, self.parallel_tool_calls = self.functions or self.tools, False
            self.tool_choice = _NamedTool(function=choice) if isinstance(choice, _Named) else choice
        return self


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    sampling: Sampling
    opening: str
    """The start of a call, which the reply is made to begin with."""
    callable_tools: list[str]


def read_request(kind: type[Asked], fields: dict[str, Any]) -> Asked:
    given = {name: value for name, value in fields.items() if value is not None}
    if unknown := given.keys() - kind.model_fields.keys() - _WITHOUT_EFFECT_ON_THE_REPLY:
        name = min(unknown)
        hint = suggest(name[:100], kind.model_fields)
        raise Refusal(
            f"{quoted(name)} is not offered. {hint}", code="unsupported_parameter", param=name[:100]
        )
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        name, why = str(first["loc"][0]), first["msg"]
        if name == "response_format":
            why = "Only text is offered. Ask for JSON in the prompt, or tune the model on it"
        raise Refusal(f"{name}: {why}.", code="invalid_value", param=name) from None


def prompt_for(asked: ChatRequest, model: Writer) -> Prompt:
    try:
        record = model.record_of({"messages": asked.messages, "tools": asked.tools}, 1)
        functions = {tool["function"]["name"]: tool["function"] for tool in record.get("tools", ())}
        opening = _opening(asked, functions, model)
        assert isinstance(model.codec, ChatCodec)
        ids = model.codec.prompt_ids(record, opening)
    except BadRow as error:
        raise Refusal(f"In the messages or tools, {error}", param="messages") from None
    except (TemplateError, TypeError, ValueError) as error:
        raise Refusal(
            f"The model's chat template refuses this conversation: {error}", param="messages"
        ) from None
    if len(ids) >= (most := model.codec.model.max_length):
        raise Refusal(
            f"The messages have {len(ids):,} tokens, and with the reply there is room for {most:,}. "
            "Shorten them.",
            code="context_length_exceeded",
            param="messages",
        )
    if asked.top_logprobs and not asked.logprobs:
        raise Refusal("top_logprobs needs logprobs=true.", param="top_logprobs")
    longest = asked.max_completion_tokens or asked.max_tokens or model.defaults.max_new_tokens
    sampling = sampling_for(asked, model, longest, asked.top_logprobs if asked.logprobs else None)
    return Prompt(ids, sampling, opening, [] if asked.tool_choice == "none" else [*functions])


def _opening(asked: ChatRequest, functions: dict[str, Record], model: Writer) -> str:
    choice, names = asked.tool_choice, list(functions)
    if names and choice != "none" and model.calls is None:
        raise Refusal(
            "This model does not write its tool calls as JSON, so they cannot be read.", param="tools"
        )
    if choice in ("none", "auto"):
        return ""
    name = choice.function.name if isinstance(choice, _NamedTool) else None
    if not names or name not in (None, *names):
        raise Refusal("tool_choice asks for a tool that is not among the tools. Add it.", param="tool_choice")
    assert model.calls
    return model.calls.opening(functions[name or names[0]] if name or len(names) == 1 else None)


def sampling_for(asked: WritingRequest, model: Writer, max_tokens: int, top_logprobs: int | None) -> Sampling:
    defaults, size = model.defaults, model.codec.model.tokenizer.get_vocab_size()
    if unknown := [token for token in asked.logit_bias if not 0 <= token < size]:
        raise Refusal(
            f"logit_bias names the token {unknown[0]}; this model's go up to {size - 1}.", param="logit_bias"
        )
    return Sampling(
        max_tokens=max_tokens,
        temperature=defaults.temperature if asked.temperature is None else asked.temperature,
        top_p=defaults.top_p if asked.top_p is None else asked.top_p,
        top_k=max(asked.top_k, 0),
        top_logprobs=top_logprobs,
        **asked.model_dump(include={"seed", "presence_penalty", "frequency_penalty", "logit_bias", "stop"}),
    )
