"""What a format's writer is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tunery.engine.examples import Example
from tunery.specs.export import ExportSpec
from tunery.specs.registry import CHAT
from tunery.tasks.codec import Codec

if TYPE_CHECKING:
    from tunery.engine.weights import LoadedModel


@dataclass(frozen=True)
class Written:
    """One attempt. If the gate refuses it, the writer is asked for another."""

    file: str
    """Inside the job's folder."""
    runtime: Literal["transformers", "onnxruntime", "llama.cpp", "tensorrt"]
    recipe: str | None = None
    rows_interact: bool = False
    most_rows: int | None = None
    most_tokens: int | None = None


@dataclass(frozen=True)
class Job:
    spec: ExportSpec
    source: "LoadedModel | tuple[Path, Written]"
    """A model in PyTorch, which the writer may change; or the folder of an export in ONNX."""
    codec: Codec
    examples: Sequence[Example]
    """Like those that the export will be given."""
    folder: Path
    scratch: Path
    warn: Callable[[str], None]

    @property
    def model(self) -> "LoadedModel":
        assert not isinstance(self.source, tuple)
        return self.source

    @property
    def chats(self) -> bool:
        return self.spec.task == CHAT

    def write_settings(self, folder: Path) -> None:
        """The tokenizer and the labels, as transformers would have them."""
        self.model.save_input_settings(folder)
        self.model.network.config.save_pretrained(folder)
        if self.model.network.can_generate():
            self.model.network.generation_config.save_pretrained(folder)
