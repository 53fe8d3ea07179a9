"""Puts the settings that both contenders share into Trainer's terms."""

from pathlib import Path
from typing import Any

from transformers import TrainingArguments


def training_arguments(job: dict[str, Any], out: Path) -> TrainingArguments:
    settings = job["settings"]
    return TrainingArguments(
        output_dir=str(out),
        use_cpu=True,
        seed=job["seed"],
        num_train_epochs=settings["epochs"],
        per_device_train_batch_size=settings["batch_size"],
        learning_rate=settings["learning_rate"],
        lr_scheduler_type=settings["schedule"],
        warmup_steps=settings["warmup"],  # below 1, it is a share of all steps
        weight_decay=settings["weight_decay"],
        max_grad_norm=settings["clip"],
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
