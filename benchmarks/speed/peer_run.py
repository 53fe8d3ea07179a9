"""One timed run of Trainer or TRL: the warm-up steps, then one pass over the timed rows."""

import statistics
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

REFERENCE_SECONDS: list[float] = []


class StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.step_ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.step_ends.append(time.perf_counter())


def classifier_trainer(job: dict[str, Any], arguments: dict[str, Any]) -> Trainer:
    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    labels = sorted({record["label"] for record in job["records"]})
    rows = [
        {
            **tokenizer(record["text"], truncation=True, max_length=job["max_length"]),
            "label": labels.index(record["label"]),
        }
        for record in job["records"]
    ]
    model = AutoModelForSequenceClassification.from_pretrained(
        job["model"], num_labels=len(labels), dtype=torch.float32
    )
    return Trainer(
        model,
        TrainingArguments(**arguments),
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
    )


def chat_trainer(job: dict[str, Any], arguments: dict[str, Any]) -> Trainer:
    # Imported here so that Trainer's time and memory do not include them.
    from trl import SFTConfig, SFTTrainer

    # With a prompt and a completion, TRL puts the loss on the assistant's tokens only.
    rows = [{"prompt": row["messages"][:-1], "completion": row["messages"][-1:]} for row in job["records"]]
    config = SFTConfig(**{"max_length": job["max_length"], **arguments})
    return SFTTrainer(args=config, train_dataset=Dataset.from_list(rows), **with_lora(job))


def preference_trainer(job: dict[str, Any], arguments: dict[str, Any]) -> Trainer:
    from trl import DPOConfig, DPOTrainer

    class Timed(DPOTrainer):
        """Scores that are computed beforehand are a part of the work."""

        def compute_ref_log_probs(self, *args: Any, **kwargs: Any) -> Any:
            began, found = time.perf_counter(), super().compute_ref_log_probs(*args, **kwargs)
            found[0].tolist()  # Waits for a GPU.
            REFERENCE_SECONDS.append(time.perf_counter() - began)
            return found

    config = DPOConfig(**{"max_length": job["max_length"], **arguments})
    return Timed(args=config, train_dataset=Dataset.from_list(job["records"]), **with_lora(job))


def with_lora(job: dict[str, Any]) -> dict[str, Any]:
    from peft import LoraConfig

    rank, frozen = job["lora_rank"], torch.bfloat16 if job["precision"] == "bf16" else torch.float32
    return {
        "model": AutoModelForCausalLM.from_pretrained(job["model"], dtype=frozen),
        "peft_config": LoraConfig(
            r=rank, lora_alpha=2 * rank, lora_dropout=0.0, target_modules="all-linear", task_type="CAUSAL_LM"
        ),
    }


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    set_seed(job["seed"])
    torch.backends.cuda.enable_cudnn_sdp(job["cudnn_attention"])
    arguments = {
        "output_dir": str(out),
        "use_cpu": job["device"] == "cpu",
        "seed": job["seed"],
        "bf16": job["precision"] == "bf16",
        "learning_rate": job["learning_rate"],
        "per_device_train_batch_size": job["batch_size"] // job["accumulation"],
        "gradient_accumulation_steps": job["accumulation"],
        "num_train_epochs": 1,
        # The rows arrive shuffled or grouped already, behind the warm-up rows.
        "train_sampling_strategy": "sequential",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        **job["arguments"],
    }
    trainers = {"chat": chat_trainer, "preference": preference_trainer}
    trainer = trainers.get(job["task"], classifier_trainer)(job, arguments)
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.train()
    trainer.save_model()

    warm_up = job["warm_up_steps"]
    timed_rows = list(trainer.train_dataset)[warm_up * job["batch_size"] :]
    tokens = sum(
        len(row[name])
        for row in timed_rows
        for name in row
        if name.endswith("_ids") and name != "token_type_ids"
    )
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return {
        "steps": len(clock.step_ends),
        "timed_seconds": clock.step_ends[-1]
        - clock.step_ends[warm_up - 1]
        + sum(REFERENCE_SECONDS[warm_up * job["accumulation"] :]),
        "extra_warm_up_seconds": 0.0,
        "examples": len(timed_rows),
        "tokens": tokens,
        "computed_tokens": tokens,
        "loss": statistics.fmean(losses[warm_up:]),
        "threads": torch.get_num_threads(),
    }
