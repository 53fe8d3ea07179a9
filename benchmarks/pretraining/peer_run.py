"""The usual script: train a tokenizer, cut the text into blocks, and run Trainer at its defaults."""

from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

_END = "<|endoftext|>"


def run(job: dict[str, Any], _: Path) -> dict[str, Any]:
    spec, out = job["spec"], job["out"]
    shape, settings = spec["architecture"], spec["train"]
    train, valid = (Path(job[name]).read_text(encoding="utf-8") for name in ("train", "valid"))
    pairs = ByteLevelBPETokenizer()
    pairs.train_from_iterator(
        [train], spec["tokenizer"]["vocabulary"], special_tokens=[_END], show_progress=False
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pairs._tokenizer, eos_token=_END)

    def blocks(text: str) -> list[dict[str, torch.Tensor]]:
        ids = torch.tensor(tokenizer.encode(text)).unfold(0, shape["context"], shape["context"])
        return [{"input_ids": block, "labels": block} for block in ids]

    transformers.set_seed(job["seed"])
    # The very config of tunery's model, so that neither side has the better activation or first weights.
    network = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(job["like"])
    )
    arguments = transformers.TrainingArguments(
        output_dir=out,
        use_cpu=True,
        seed=job["seed"],
        num_train_epochs=settings["epochs"],
        per_device_train_batch_size=settings["batch_size"],
        per_device_eval_batch_size=settings["batch_size"],
        learning_rate=settings["learning_rate"],
        lr_scheduler_type=settings["schedule"],
        warmup_steps=settings["warmup"],  # below 1, it is a share of all steps
        weight_decay=settings["weight_decay"],
        eval_on_start=True,
        eval_strategy="steps",
        eval_steps=1 / job["evaluations"],
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        network,
        arguments,
        data_collator=transformers.default_data_collator,  # Blocks need no padding.
        train_dataset=blocks(train),
        eval_dataset=blocks(valid),
        processing_class=tokenizer,
    )
    steps = trainer.train().global_step
    trainer.save_model(out)
    return {"steps": steps}
