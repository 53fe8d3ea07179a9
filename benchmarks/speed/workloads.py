"""What is trained, on which rows, and which settings of the peer are tried."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks import corpora
from benchmarks.corpora import Record

DEFAULTS = "defaults"


@dataclass(frozen=True)
class PeerSetting:
    name: str
    grouped_by_length: bool = False
    accumulation: int = 1
    arguments: dict[str, Any] = field(default_factory=dict)
    cudnn_attention: bool = True


@dataclass(frozen=True)
class Workload:
    title: str
    model: str
    task: str
    records: Callable[[], list[Record]]
    batch_size: int
    learning_rate: float
    max_length: int
    warm_up_steps: int
    timed_steps: int
    peer_settings: tuple[PeerSetting, ...]
    target_ratio: float
    min_length: int = 0
    lora_rank: int | None = None
    target_memory_share: float = 0.75

    @property
    def peer(self) -> str:
        return "Trainer" if self.task == "text-classification" else "TRL"

    @property
    def unit(self) -> str:
        return "tokens" if self.peer == "TRL" else "examples"

    def settings_on(self, device: str) -> tuple[PeerSetting, ...]:
        """tunery turns cuDNN's attention off, so on a GPU the peer is tried without it too."""
        if device == "cpu":
            return self.peer_settings
        return self.peer_settings + tuple(
            replace(setting, name=f"{setting.name}, no cuDNN attention", cudnn_attention=False)
            for setting in self.peer_settings
        )


def dolly_with_system_prompt() -> list[Record]:
    prompt = Path(__file__).with_name("system_prompt.txt").read_text(encoding="utf-8").strip()
    return [
        {"messages": [{"role": "system", "content": prompt}, *row["messages"]]} for row in corpora.dolly()
    ]


# Fused AdamW and SDPA attention are the peers' defaults already, as is TRL's chunked loss.
TRAINER_SETTINGS = (PeerSetting(DEFAULTS), PeerSetting("grouped by length", grouped_by_length=True))

# Packing changes the examples in a step, and at an equal batch it is padding-free. The batch_rebalance
# sampler only trims padding, which grouped micro-batches have already lost. Liger needs a GPU.
NO_CHECKPOINTING = {"activation_checkpointing": False}
TRL_SETTINGS = (
    PeerSetting(DEFAULTS),
    PeerSetting("no checkpointing, grouped by length", True, 1, NO_CHECKPOINTING),
    PeerSetting("no checkpointing, grouped, 2 x 4 accumulated", True, 4, NO_CHECKPOINTING),
    PeerSetting("no checkpointing, 1 x 8 accumulated", False, 8, NO_CHECKPOINTING),
)
# TRL refuses to truncate in this mode. No row is over the limit, so nothing changes.
PADDING_FREE = PeerSetting(
    "no checkpointing, padding-free", arguments=NO_CHECKPOINTING | {"padding_free": True, "max_length": None}
)

PRECOMPUTED = {"precompute_ref_log_probs": True}
DPO_SETTINGS = (
    PeerSetting(DEFAULTS),
    PeerSetting("no checkpointing, grouped, 2 x 2 accumulated", True, 2, NO_CHECKPOINTING),
    PeerSetting("no checkpointing, 1 x 4 accumulated", False, 4, NO_CHECKPOINTING),
    PeerSetting("no checkpointing, 1 x 4, reference precomputed", False, 4, NO_CHECKPOINTING | PRECOMPUTED),
)

WORKLOADS = {
    "banking77": Workload(
        title="DistilBERT, Banking77, batch 32",
        model="distilbert/distilbert-base-uncased",
        task="text-classification",
        records=lambda: corpora.banking77("train"),
        batch_size=32,
        learning_rate=5e-5,
        max_length=512,
        warm_up_steps=2,
        timed_steps=20,
        peer_settings=TRAINER_SETTINGS,
        target_ratio=1.3,
    ),
    "dolly": Workload(
        title="SmolLM2-135M, LoRA, Dolly, batch 8",
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        task="chat",
        records=corpora.dolly,
        batch_size=8,
        learning_rate=2e-4,
        max_length=512,
        warm_up_steps=1,
        timed_steps=4,
        peer_settings=(*TRL_SETTINGS, PADDING_FREE),
        target_ratio=1.8,
        lora_rank=16,
    ),
    # Its rows are of nearly one length, so padding-free has nothing to remove and only widens attention.
    "system-prompt": Workload(
        title="SmolLM2-135M, LoRA, one long system prompt, batch 8",
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        task="chat",
        records=dolly_with_system_prompt,
        batch_size=8,
        learning_rate=2e-4,
        min_length=525,
        max_length=570,
        warm_up_steps=1,
        timed_steps=1,
        peer_settings=TRL_SETTINGS,
        target_ratio=5.0,
        lora_rank=16,
    ),
    "dpo": Workload(
        title="SmolLM2-135M, LoRA, DPO, batch 4",
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        task="preference",
        records=corpora.preference_pairs,
        batch_size=4,
        learning_rate=5e-5,
        max_length=1024,
        warm_up_steps=1,
        timed_steps=2,
        peer_settings=DPO_SETTINGS,
        target_ratio=2.0,
        lora_rank=16,
        target_memory_share=0.6,
    ),
}
