"""What is known while a model is being loaded."""

from collections.abc import Callable, Hashable, Mapping, MutableMapping
from dataclasses import dataclass

from tunery.data.dataset import Dataset
from tunery.serving.batcher import Batcher, Compute
from tunery.serving.chat.engine import Engine
from tunery.serving.grouping import Limits
from tunery.serving.reader import Reader
from tunery.serving.settings import Settings
from tunery.serving.stats import Stats
from tunery.specs.context import Context
from tunery.specs.inference import PredictSpec
from tunery.tasks.codec import Codec, codec_of

# A batch's most tokens, and what a call costs in tokens. On a CPU, larger batches are slower for each token.
_BATCHES = {"main": (1024, 24), "gpu": (32_768, 2048)}


@dataclass(frozen=True)
class Opening:
    spec: PredictSpec
    settings: Settings
    stats: Stats
    context: Context
    budgets: Mapping[str, int]
    reserve: Callable[..., None]
    """Takes all the model's `Part`s before they are loaded, and makes room for them."""
    engines: MutableMapping[Hashable, Engine]
    """Those that a loaded model uses, by the identity of their weights."""

    def reader(
        self, codec: Codec, runtime: str, device: str, compute: Compute, *, rows: int, pads: bool
    ) -> Reader:
        limits = Limits(min(rows, self.settings.max_batch), *_BATCHES[memory_of(device)], pads)
        compute(list(codec.encode(self.warm_up_data(), labelled=False).examples))
        batcher = Batcher(compute, limits, self.settings, self.stats)
        return Reader(self.spec.task or "", codec, runtime, device, self.stats, batcher)

    def warm_up_data(self) -> Dataset:
        codec = codec_of(task := self.spec.task or "")
        return codec.dataset_of(task, [codec.made_up_input(0)])


def memory_of(device: str) -> str:
    return "gpu" if device.startswith("cuda") else "main"
