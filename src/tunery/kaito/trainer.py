"""The loop: `TrainingArguments`, which KAITO gives to TRL's SFTConfig. So the defaults are that class's."""

from typing import Any

from tunery.kaito.draft import Draft
from tunery.kaito.fields import Fields

_SCHEDULES = {
    "linear": "linear",
    "cosine": "cosine",
    "constant": "constant",
    "constant_with_warmup": "constant",
}
_ADAMW = ("adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused", "paged_adamw_32bit")
_SMALL_ADAMW = ("adamw_8bit", "adamw_bnb_8bit", "paged_adamw_8bit", "adamw_torch_8bit", "adamw_torch_4bit")
_PRECISIONS = {"bfloat16": "bf16", "float16": "fp16", "half": "fp16", "float32": "fp32", "float": "fp32"}
_METRICS = {"loss": "loss", "mean_token_accuracy": "token_accuracy"}
_TRACKERS = {"wandb": "tracking.wandb", "mlflow": "tracking.mlflow"}
_FIXED: dict[str, dict[str, Any]] = {
    "tunery's AdamW has PyTorch's usual constants": {
        "adam_beta1": 0.9,
        "adam_beta2": 0.999,
        "adam_epsilon": 1e-8,
        "adafactor": False,
        "optim_args": None,
        "optim_target_modules": None,
    },
    "tunery's schedules take no arguments": {"lr_scheduler_kwargs": None},
    "tunery trains on the plain cross-entropy": {"loss_type": "nll", "neftune_noise_alpha": 0.0},
    "a long example loses its end": {"truncation_mode": "keep_start"},
    "the model and its tokenizer are loaded as they are": dict.fromkeys(
        ("eos_token", "chat_template_path", "model_init_kwargs", "dataset_kwargs")
    ),
}
# They steer logging, loading, publishing and speed, and leave the model as it is.
_WITHOUT_EFFECT = """
    output_dir overwrite_output_dir do_train do_eval do_predict resume_from_checkpoint ignore_data_skip
    restore_callback_states_from_checkpoint save_only_model save_on_each_node save_safetensors
    enable_jit_checkpoint logging_dir logging_strategy logging_steps logging_first_step
    logging_nan_inf_filter log_level log_level_replica log_on_each_node disable_tqdm debug project
    skip_memory_metrics include_num_input_tokens_seen include_tokens_per_second include_for_metrics
    include_inputs_for_metrics trackio_space_id push_to_hub hub_model_id hub_strategy hub_token
    hub_private_repo hub_always_push hub_revision per_device_eval_batch_size eval_accumulation_steps
    eval_delay eval_on_start eval_do_concat_batches eval_use_gather_object eval_packing batch_eval_metrics
    prediction_loss_only bf16_full_eval fp16_full_eval tf32 half_precision_backend fp16_opt_level
    dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor
    dataset_num_proc remove_unused_columns label_names length_column_name pad_token pad_to_multiple_of
    padding_free packing_strategy ddp_backend ddp_find_unused_parameters ddp_bucket_cap_mb
    ddp_broadcast_buffers ddp_static_graph ddp_timeout local_rank fsdp fsdp_config accelerator_config
    parallelism_config average_tokens_across_devices gradient_checkpointing_kwargs activation_offloading
    auto_find_batch_size torch_compile torch_compile_backend torch_compile_mode torch_empty_cache_steps
    use_liger_kernel liger_kernel_config use_cache full_determinism trust_remote_code trackio_bucket_id
    trackio_static_space_id activation_checkpointing_kwargs dataloader_multiprocessing_context
    dataloader_in_order
""".split()  # noqa: SIM905 - as a list it would take a line for each


def translate(config: Fields, devices: int, draft: Draft) -> None:
    arguments = config.part("TrainingArguments")
    _amount(arguments, devices, draft)
    _optimizer(arguments, draft)
    _schedule(arguments, draft)
    _precision(config, draft)
    _saving(arguments, draft)
    _scoring(arguments, draft)
    _tracking(arguments, draft)
    _order(arguments, draft)
    for setting, key, default in (
        ("seed", "seed", 42),
        ("train.learning_rate", "learning_rate", 2e-5),
        ("train.weight_decay", "weight_decay", 0.0),
        ("train.clip", "max_grad_norm", 1.0),
        ("train.loss.label_smoothing", "label_smoothing_factor", 0.0),
    ):
        draft.set(setting, arguments.get_or(key, default), arguments, key)
    key = _spelling(arguments, "max_length", "max_seq_length", draft)
    draft.set("train.max_length", arguments.get_or(key, 1024), arguments, key)
    key = _spelling(arguments, "gradient_checkpointing", "activation_checkpointing", draft)
    draft.set("train.activation_checkpointing", arguments.get(key, bool), arguments, key)
    key = _spelling(arguments, "use_cpu", "no_cuda", draft)
    draft.set("device", "cpu" if arguments.get(key, bool) else None, arguments, key)
    for reason, usual in _FIXED.items():
        draft.refuse_changes(arguments, usual, reason)
    if arguments.raw("deepspeed"):
        complaint = (
            "cannot be honoured, and its file may change the optimizer. Remove it; see parallel.shards."
        )
        draft.refuse(arguments, "deepspeed", complaint)
    draft.pass_over(arguments, *_WITHOUT_EFFECT)


def _spelling(arguments: Fields, key: str, other: str, draft: Draft) -> str:
    """Of two names that versions of transformers have for one thing, the one that the file uses."""
    if arguments.has(key):
        draft.pass_over(arguments, other)
        return key
    return other if arguments.has(other) else key


def _amount(arguments: Fields, devices: int, draft: Draft) -> None:
    key = "per_device_train_batch_size"
    batch = arguments.count(key, 8) * arguments.count("gradient_accumulation_steps", 1) * devices
    draft.set("train.batch_size", batch, arguments, key)
    if arguments.get("packing", bool):
        complaint = (
            "cannot be honoured: tunery's batch counts examples, not packed rows. Remove it, or set "
            "train.batch_size to the examples that a step should hold."
        )
        draft.refuse(arguments, "packing", complaint, unless="train.batch_size")

    # For transformers the steps replace the epochs, where tunery would stop at the first of the two.
    if (steps := arguments.get_or("max_steps", -1)) > 0:
        draft.set("train.max_steps", steps, arguments, "max_steps")
    epochs = arguments.get_or("num_train_epochs", 3.0)
    if draft["train.max_steps"]:
        draft.pass_over(arguments, "num_train_epochs")
    else:
        draft.set("train.epochs", epochs, arguments, "num_train_epochs")


def _optimizer(arguments: Fields, draft: Draft) -> None:
    name = arguments.get_or("optim", _ADAMW[0])
    if name in _SMALL_ADAMW:
        draft.warn(
            f"{arguments.path('optim')} {name} becomes AdamW in 32 bits, which takes more memory.",
            unless="train.optimizer",
        )
    elif name not in _ADAMW:
        complaint = (
            f"cannot be '{name[:100]}': tunery has AdamW, and SGD with momentum. Make it adamw_torch, or "
            "--set train.optimizer=sgd."
        )
        draft.refuse(arguments, "optim", complaint, unless="train.optimizer")


def _schedule(arguments: Fields, draft: Draft) -> None:
    key = "lr_scheduler_type"
    name = arguments.get_or(key, "linear")
    if name not in _SCHEDULES:
        complaint = f"cannot be '{name[:100]}'. Choose from: {', '.join(_SCHEDULES)}."
        draft.refuse(arguments, key, complaint, unless="train.schedule")
    draft.set("train.schedule", _SCHEDULES.get(name), arguments, key)

    steps, share = arguments.get_or("warmup_steps", 0.0), arguments.get_or("warmup_ratio", 0.0)
    if name == "constant":
        draft.set("train.warmup", 0, arguments, key)
        draft.pass_over(arguments, "warmup_steps", "warmup_ratio")
    elif steps:
        draft.set("train.warmup", steps, arguments, "warmup_steps")
        draft.pass_over(arguments, "warmup_ratio")
    elif share >= 1:
        draft.refuse(arguments, "warmup_ratio", f"cannot be {share:g}. Make it below 1.", "train.warmup")
    else:
        draft.set("train.warmup", share, arguments, "warmup_ratio")


def _precision(config: Fields, draft: Draft) -> None:
    """KAITO has three number formats, and tunery one."""
    arguments, model = config.part("TrainingArguments"), config.part("ModelConfig")
    formats = ((model, "torch_dtype"), (config.part("QuantizationConfig"), "bnb_4bit_compute_dtype"))
    named = {}
    for fields, key in formats:
        if (name := fields.get(key, str)) in _PRECISIONS:
            named[fields.path(key)] = _PRECISIONS[name or ""]
        elif name:
            draft.refuse(fields, key, f"cannot be '{name[:100]}'. Make it bfloat16, float16 or float32.")

    bf16, fp16 = arguments.get("bf16", bool), arguments.get("fp16", bool)
    if bf16 and fp16:
        draft.refuse(arguments, "fp16", "cannot be true with bf16. Keep one.", unless="train.precision")
    elif bf16 or fp16:
        draft.set("train.precision", "bf16" if bf16 else "fp16", arguments, "bf16")
    elif bf16 is False:
        draft.set("train.precision", named.get(model.path("torch_dtype"), "fp32"), arguments, "bf16")

    if chosen := draft["train.precision"]:
        for path in (path for path, precision in named.items() if precision != chosen):
            draft.warn(f"{path} is not honoured: train.precision, {chosen}, is the one number format.")
    elif named:
        # KAITO's templates say bfloat16, which most CPUs and older GPUs only imitate, slowly.
        draft.warn(
            f"The number format follows the device, and not {' or '.join(named)}: bf16 on a GPU that has "
            "it, as in KAITO, fp16 on other GPUs and fp32 on a CPU. Set train.precision to choose."
        )


def _saving(arguments: Fields, draft: Draft) -> None:
    strategy = _strategy(arguments, "save_strategy", draft)
    if strategy == "no":
        # Checkpoints are how a run resumes, so they are still made, and removed at the end.
        draft.set("train.keep_checkpoints", 0, arguments, "save_strategy")
        draft.pass_over(arguments, "save_steps", "save_total_limit")
        return
    limit = arguments.get("save_total_limit", int)
    draft.set("train.keep_checkpoints", limit or None, arguments, "save_total_limit")
    if strategy == "steps" or (strategy is None and arguments.has("save_steps")):
        _every(
            "train.checkpoint_every", arguments.get_or("save_steps", 500.0), arguments, "save_steps", draft
        )
        if not limit:
            draft.warn(
                f"{arguments.path('save_total_limit')} is unset. KAITO keeps every checkpoint, and tunery "
                "the latest two.",
                unless="train.keep_checkpoints",
            )
    elif strategy:
        draft.pass_over(arguments, "save_steps")
        draft.warn(
            f"{arguments.path('save_strategy')} '{strategy}' is not honoured: a checkpoint is saved every "
            "five minutes. Set train.checkpoint_every to a number of steps.",
            unless="train.checkpoint_every",
        )


def _scoring(arguments: Fields, draft: Draft) -> None:
    key = _spelling(arguments, "eval_strategy", "evaluation_strategy", draft)
    if _strategy(arguments, key, draft) == "steps":
        steps = arguments.get("eval_steps", float) or arguments.get_or("logging_steps", 10.0)
        _every("train.eval_every", steps, arguments, "eval_steps", draft)
    else:
        draft.pass_over(arguments, key, "eval_steps")

    key = "metric_for_best_model"
    if name := arguments.get(key, str):
        if not (metric := _METRICS.get(name.removeprefix("eval_"))):
            complaint = f"cannot be '{name[:100]}'. Choose from: {', '.join(_METRICS)}."
            draft.refuse(arguments, key, complaint, unless="train.best_metric")
        draft.set("train.best_metric", metric, arguments, key)
    greater = arguments.get("greater_is_better", bool)
    if greater is None or "train.best_metric" in draft.overrides:
        draft.pass_over(arguments, "greater_is_better")
    else:
        draft.set("train.lower_is_better", not greater, arguments, "greater_is_better")


def _strategy(arguments: Fields, key: str, draft: Draft) -> str | None:
    name = "no" if arguments.raw(key) is False else arguments.get(key, str)  # YAML reads a bare no as false.
    if name in (None, "no", "steps", "epoch", "best"):
        return name
    draft.refuse(arguments, key, f"cannot be '{str(name)[:100]}'. Choose from: no, steps, epoch.")
    return None


def _every(setting: str, steps: float, arguments: Fields, key: str, draft: Draft) -> None:
    if 0 < steps < 1:
        draft.warn(
            f"{arguments.path(key)} is not honoured as a share. Give a number of steps.", unless=setting
        )
    else:
        draft.set(setting, steps, arguments, key)


def _tracking(arguments: Fields, draft: Draft) -> None:
    for name in arguments.words("report_to"):
        if name == "tensorboard":
            draft.set("tracking.tensorboard", True, arguments, "report_to")
        elif name != "none":
            setting = _TRACKERS.get(name, "")
            remedy = f"Set {setting}." if setting else "Choose from: tensorboard, wandb, mlflow."
            draft.warn(f"{arguments.path('report_to')}: nothing is sent to {name[:100]}. {remedy}", setting)
    if any(draft[setting] for setting in _TRACKERS.values()):
        draft.set("tracking.name", arguments.get("run_name", str), arguments, "run_name")
    else:
        draft.pass_over(arguments, "run_name")


def _order(arguments: Fields, draft: Draft) -> None:
    key = "train_sampling_strategy"
    sampling = arguments.get_or(key, "random")
    if sampling not in ("random", "group_by_length"):
        draft.refuse(arguments, key, "cannot be honoured: every epoch is shuffled. Remove it.")
    if arguments.get("group_by_length", bool) or sampling == "group_by_length":
        draft.warn(f"{arguments.path('group_by_length')} is not honoured: a batch is drawn at random.")
    if arguments.get("dataloader_drop_last", bool):
        draft.warn(f"{arguments.path('dataloader_drop_last')} is not honoured: every example is used.")
