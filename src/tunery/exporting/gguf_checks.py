"""That llama.cpp, from only the GGUF file and some messages, builds the prompt that training did."""

from collections.abc import Callable

from tunery.data.dataset import Dataset
from tunery.runtimes.llama_cpp import LlamaCpp
from tunery.specs.records import Record
from tunery.specs.registry import CHAT

_MOST_ROWS, _MOST_SHARE_THAT_DIFFERS = 500, 0.02
_AWKWARD_TEXT = "It's 12345.67%, isn't it?\n\n  def f(x):\n\treturn x**2  # naïve café, 東京\n\nDone"
_CONVERSATION = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi there."},
    {"role": "user", "content": _AWKWARD_TEXT},
]


def first_failure(
    export: LlamaCpp, probes: Dataset, data: Dataset | None, warn: Callable[[str], None]
) -> str | None:
    model, chats = export.codec.model, probes.task == CHAT
    start = model.tokenizer.decode(export.ids_of(""), skip_special_tokens=False)

    def ours(text: str) -> list[int]:
        return list(model.tokenizer.encode(text, add_special_tokens=not chats).ids)

    def theirs(text: str) -> list[int]:
        """Its chat routes drop a template's start token where the tokenizer adds one."""
        return export.ids_of(text.removeprefix(start))

    def text_of(row: Record) -> str:
        return model.render_chat(row["messages"], tools=row.get("tools") or None) if chats else row["text"]

    def differing_rows(rows: Dataset) -> list[int]:
        return [index for index, text in enumerate(map(text_of, rows.records)) if ours(text) != theirs(text)]

    prompt = model.render_chat(_CONVERSATION, add_generation_prompt=True) if chats else _AWKWARD_TEXT
    if differing_rows(probes) or ours(prompt) != theirs(prompt):
        return "llama.cpp splits text into other tokens than the model's own tokenizer."
    if chats and export.ids_of(found := export.prompt_for(_CONVERSATION)) != ours(prompt):
        return (
            f"llama.cpp builds the prompt {found[:300]!r}, where the model was trained on {prompt[:300]!r}."
        )
    if not export.stops_at(model.stop_ids[0]):
        return f"llama.cpp does not end a reply at {model.tokenizer.id_to_token(model.stop_ids[0])}."
    if data and (differing := differing_rows(sample := data.evenly_spaced(_MOST_ROWS))):
        finding = (
            f"llama.cpp splits {len(differing)} of {len(sample)} rows into other tokens than the model's own "
            f"tokenizer; the first is {sample.where(differing[0])}."
        )
        if len(differing) > max(_MOST_SHARE_THAT_DIFFERS * len(sample), 1):
            return finding
        warn(f"{finding} Rare characters are the usual cause.")
    return None
