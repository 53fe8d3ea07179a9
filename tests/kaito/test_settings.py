"""What each key of a Workspace and its ConfigMap becomes."""

import pytest

from tests.kaito.manifests import config_map, translated, workspace, write
from tunery import InputError

TRAINER, LORA, MODEL, DATA, BITS = (
    "TrainingArguments",
    "LoraConfig",
    "ModelConfig",
    "DatasetConfig",
    "QuantizationConfig",
)


@pytest.fixture
def read(tmp_path):
    def run(sections=None, overrides=None, has_data=True, on_server=False, **changes):
        objects = [workspace(**changes)]
        if sections is not None:
            objects = [workspace(config="mine", **changes), config_map(**sections)]
        path = write(tmp_path / "bot.yaml", *objects)
        return translated(path, overrides, has_data=has_data, on_server=on_server)

    return run


def has(settings, expected):
    assert {key: settings[key] for key in expected} == expected


def test_without_a_config_map_the_template_applies_and_then_the_trainers_defaults(read):
    settings, warnings, _ = read(method="QLoRA")
    has(settings, {"model": "Qwen/Qwen2.5-Coder-7B-Instruct", "method": "qlora", "task": "chat", "seed": 42})
    has(settings, {"lora.rank": 8, "lora.alpha": 8, "lora.targets": ["q_proj", "v_proj"], "eval.holdout": 0})
    has(settings, {"train.batch_size": 1, "train.epochs": 3, "train.learning_rate": 2e-5, "train.warmup": 0})
    has(settings, {"train.weight_decay": 0, "train.max_length": 1024, "train.keep_checkpoints": 0})
    for named in ("bnb_4bit_use_double_quant", "ModelConfig.torch_dtype", "only the replies"):
        assert named in warnings


def test_a_config_map_replaces_the_template_whole(read):
    settings, warnings, _ = read({})
    has(settings, {"train.batch_size": 8, "eval.holdout": 0.2, "train.keep_checkpoints": 2})
    assert "KAITO keeps the last" in warnings


@pytest.mark.parametrize(
    ("section", "keys", "expected"),
    [
        (LORA, {"r": "4", "lora_alpha": 2}, {"lora.rank": 4, "lora.alpha": 2}),
        (LORA, {"lora_dropout": 0.1, "bias": "none", "modules_to_save": []}, {"lora.dropout": 0.1}),
        (LORA, {"target_modules": "all-linear"}, {"lora.targets": "all-linear"}),
        (LORA, {"target_modules": ["mlp.up_proj"]}, {"lora.targets": ["mlp.up_proj"]}),
        (TRAINER, {"learning_rate": "1e-4", "seed": 7}, {"train.learning_rate": 1e-4, "seed": 7}),
        (TRAINER, {"max_steps": 9, "num_train_epochs": 1}, {"train.max_steps": 9, "train.epochs": None}),
        (TRAINER, {"max_steps": -1, "num_train_epochs": 0.5}, {"train.max_steps": None, "train.epochs": 0.5}),
        (TRAINER, {"warmup_ratio": 0.03}, {"train.warmup": 0.03}),
        (TRAINER, {"warmup_ratio": 0.03, "warmup_steps": 5}, {"train.warmup": 5}),
        (TRAINER, {"lr_scheduler_type": "constant", "warmup_steps": 5}, {"train.warmup": 0}),
        (
            TRAINER,
            {"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 5},
            {"train.schedule": "constant", "train.warmup": 5},
        ),
        (
            TRAINER,
            {"weight_decay": 0.1, "max_grad_norm": 0.3},
            {"train.weight_decay": 0.1, "train.clip": 0.3},
        ),
        (TRAINER, {"label_smoothing_factor": 0.1}, {"train.loss.label_smoothing": 0.1}),
        (TRAINER, {"max_seq_length": 64, "use_cpu": True}, {"train.max_length": 64, "device": "cpu"}),
        (TRAINER, {"gradient_checkpointing": True}, {"train.activation_checkpointing": True}),
        (TRAINER, {"fp16": True}, {"train.precision": "fp16"}),
        (TRAINER, {"bf16": False}, {"train.precision": "fp32"}),
        (TRAINER, {"save_strategy": False}, {"train.keep_checkpoints": 0}),
        (
            TRAINER,
            {"save_steps": 50, "save_total_limit": 4},
            {"train.checkpoint_every": 50, "train.keep_checkpoints": 4},
        ),
        (TRAINER, {"evaluation_strategy": "steps", "logging_steps": 7}, {"train.eval_every": 7}),
        (
            TRAINER,
            {"metric_for_best_model": "eval_mean_token_accuracy", "greater_is_better": True},
            {"train.best_metric": "token_accuracy", "train.lower_is_better": False},
        ),
        (TRAINER, {"report_to": ["tensorboard"]}, {"tracking.tensorboard": True}),
        (TRAINER, {"dataset_text_field": "a"}, {"task": "language-modeling", "data.columns": {"text": "a"}}),
        (DATA, {"train_test_split": 0.9}, {"eval.holdout": 0.1}),
        (DATA, {"messages_column": "turns"}, {"task": "chat", "data.columns": {"messages": "turns"}}),
        (DATA, {"context_column": "q"}, {"data.columns": {"prompt": "q", "response": "text"}}),
        (DATA, {"response_column": "a"}, {"task": "language-modeling", "data.columns": {"text": "a"}}),
        (MODEL, {"chat_template": r"é{{ messages }}\n"}, {"chat.template": "é{{ messages }}\n"}),
        (MODEL, {"pretrained_model_name_or_path": "acme/base"}, {"model": "acme/base"}),
    ],
)
def test_a_key_with_a_counterpart_sets_it(read, section, keys, expected):
    has(read({section: keys})[0], expected)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        (TRAINER, "optim", "paged_adamw_8bit"),
        (TRAINER, "save_strategy", "epoch"),
        (TRAINER, "save_steps", 0.25),
        (TRAINER, "eval_strategy", "epoch"),
        (TRAINER, "report_to", "wandb"),
        (TRAINER, "push_to_hub", True),
        (TRAINER, "group_by_length", True),
        (TRAINER, "dataloader_drop_last", True),
        (MODEL, "trust_remote_code", True),
        (MODEL, "device_map", "auto"),
        (BITS, "bnb_4bit_quant_type", "fp4"),
        (DATA, "shuffle_dataset", False),
        (DATA, "shuffle_seed", 1),
        (DATA, "dataset_path", "data/chats.csv"),
        ("DataCollator", "mlm", True),
    ],
)
def test_a_harmless_key_without_one_is_named(read, section, key, value):
    assert f"{section}.{key}" not in read({})[1]
    assert f"{section}.{key}" in read({section: {key: value}})[1]


@pytest.mark.parametrize(
    ("section", "key", "value", "words"),
    [
        (LORA, "use_dora", True, "make it false"),
        (LORA, "bias", "all", "make it none"),
        (LORA, "modules_to_save", ["lm_head"], "Remove it"),
        (LORA, "layers_to_transform", 0, "every block"),
        (LORA, "target_modules", ["q_proj", "lm_head"], "only the blocks"),
        (LORA, "target_modules", ".*proj", "List the names"),
        (LORA, "target_modules", ["c_attn"], "Choose from: q_proj"),
        (LORA, "r", 0, "lora.rank cannot be 0"),
        (LORA, "r", True, "a whole number"),
        (LORA, "lora_alpa", 8, "Did you mean 'lora_alpha'"),
        (TRAINER, "learning_rate", "fast", "a number"),
        (TRAINER, "gradient_accumulation_steps", 0, "1 or more"),
        (TRAINER, "lr_scheduler_type", "polynomial", "Choose from: linear"),
        (TRAINER, "optim", "sgd", "with momentum"),
        (TRAINER, "adam_beta2", 0.95, "make it 0.999"),
        (TRAINER, "neftune_noise_alpha", 5, "Remove it"),
        (TRAINER, "packing", True, "train.batch_size"),
        (TRAINER, "warmup_ratio", 1, "below 1"),
        (TRAINER, "completion_only_loss", False, "replies"),
        (TRAINER, "train_sampling_strategy", "sequential", "shuffled"),
        (TRAINER, "deepspeed", "zero.json", "parallel.shards"),
        (TRAINER, "metric_for_best_model", "bleu", "Choose from: loss"),
        (BITS, "load_in_4bit", True, "the method qlora"),
        (MODEL, "revision", "v2", "preset"),
        (MODEL, "torch_dtype", "int8", "bfloat16"),
        (MODEL, "chat_template", "/workspace/phi.jinja", "Put phi.jinja beside"),
        (MODEL, "pretrained_model_name_or_path", "/mnt/absent", "--model"),
        (DATA, "train_test_split", 80, "from 0.1 to 1"),
    ],
)
def test_a_key_that_would_change_the_model_is_refused(read, section, key, value, words):
    with pytest.raises(InputError, match=f"bot.yaml, ConfigMap mine: {section}.{key} .*{words}"):
        read({section: {key: value}})


def test_all_refusals_come_at_once(read):
    with pytest.raises(InputError, match=r"use_dora.*\n.*packing.*\n.*LoRAConfig is no .*mean 'LoraConfig'"):
        read({LORA: {"use_dora": True}, TRAINER: {"packing": True}, "LoRAConfig": {"r": 2}})


@pytest.mark.parametrize(
    ("bits", "words"),
    [
        ({}, "load_in_4bit must be true"),
        ({"load_in_8bit": True}, "has 4 bits"),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "fp4"}, "make it nf4"),
    ],
)
def test_qlora_is_nf4_or_nothing(read, bits, words):
    with pytest.raises(InputError, match=words):
        read({BITS: bits}, method="qlora")
    assert read({BITS: bits}, {"method": "lora"}, method="qlora")[0]["method"] == "lora"


def test_the_users_settings_win_and_settle_refusals(read):
    sections = {
        TRAINER: {"lr_scheduler_type": "polynomial", "seed": 3},
        DATA: {"context_column": "q", "response_column": "a"},
    }
    own = {"train.schedule": "linear", "seed": 0, "train.max_steps": 5000, "model": "phi-4"}
    settings, warnings, _ = read(sections, own | {"data.columns.prompt": "p"}, preset="unheard-of")
    has(settings, own | {"train.epochs": None, "data.columns": {"prompt": "p", "response": "a"}})
    assert settings["lora.targets"] == ["o_proj", "down_proj"]
    assert "lr_scheduler_type is not used, because train.schedule is set" in warnings


@pytest.mark.parametrize(
    ("name", "model", "targets"),
    [
        ("mistral-7b", "mistralai/Mistral-7B-v0.3", ["q_proj", "v_proj"]),
        ("Falcon-7B", "tiiuae/falcon-7b", ["query_key_value"]),
        ("microsoft/phi-3.5-mini-instruct", "microsoft/Phi-3.5-mini-instruct", ["o_proj", "down_proj"]),
        ("smollm2-135m", "smollm2-135m", ["q_proj", "v_proj"]),
        ("acme/base", "acme/base", ["q_proj", "v_proj"]),
    ],
)
def test_a_preset_means_kaitos_model_and_layers(read, name, model, targets):
    settings, warnings, _ = read(preset=name)
    has(settings, {"model": model, "lora.targets": targets})
    assert ("does not know PEFT's choice" in warnings) == (name == "acme/base")


def test_a_model_that_cannot_be_had_is_refused(tmp_path, read):
    with pytest.raises(InputError, match=r"tuning.preset.name .*Did you mean 'falcon-7b'"):
        read(preset="falcon7b")
    assert read(preset="registered", on_server=True)[0]["model"] == "registered"
    private = workspace()
    private["tuning"]["preset"] |= {"accessMode": "private", "presetOptions": {"image": "acme/weights:1"}}
    with pytest.raises(InputError, match=r"presetOptions.image .*--model Qwen/Qwen2.5-Coder-7B-Instruct"):
        translated(write(tmp_path / "private.yaml", private))


def test_layers_that_the_model_lacks_are_passed_over_as_peft_does(read):
    settings, warnings, _ = read({LORA: {"target_modules": ["q_proj", "o_proj"]}}, preset="phi-4")
    assert (settings["lora.targets"], "has no q_proj" in warnings) == (["o_proj"], True)


def test_a_template_of_kaitos_image_is_looked_for_beside_the_file(tmp_path, read):
    (tmp_path / "phi.jinja").write_text("{{ messages }}")
    assert read({MODEL: {"chat_template": "/workspace/phi.jinja"}})[0]["chat.template"] == "{{ messages }}"


@pytest.mark.parametrize(
    ("instance", "gpus"),
    [
        ("Standard_NC48ads_A100_v4", 2),
        ("p4d.24xlarge", 8),
        ("g5.24xlarge", 4),
        ("g5.16xlarge", 1),
        ("big", 1),
    ],
)
def test_the_batch_is_that_of_all_the_gpus_wherever_it_runs(read, instance, gpus):
    sections = {TRAINER: {"per_device_train_batch_size": 5, "gradient_accumulation_steps": 7}}
    resource, batch = {"instanceType": instance, "count": 3}, 5 * 7 * gpus * 3
    settings, warnings, _ = read(sections, resource=resource)
    has(settings, {"train.batch_size": batch, "train.processes": 1, "parallel.nodes": 1})
    assert ("on 3 nodes" in warnings, "does not know big" in warnings) == (True, instance == "big")
    settings, _, _ = read(sections, resource=resource, on_server=True)
    has(settings, {"train.batch_size": batch, "train.processes": gpus, "parallel.nodes": 3})


def test_the_address_of_the_data_is_used_only_if_there_is_no_other(read):
    urls = ["https://data.example/a.csv", "https://data.example/b.csv?sig=secret"]
    assert read(input={"urls": urls[:1]}, has_data=False)[2] == urls[0]
    _, warnings, address = read({DATA: {"dataset_path": "data/b.csv"}}, input={"urls": urls}, has_data=False)
    assert (address, "only the one" in warnings, "secret" in warnings) == (urls[1], True, False)
    _, warnings, address = read(input={"urls": urls}, output={"image": "acme/bot"})
    assert (address, "tuning.input.urls" in warnings, "tuning.output.image" in warnings) == (None, True, True)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({}, "urls is missing"),
        ({"image": "acme/data"}, "image cannot be read"),
        ({"volumeSource": {"nfs": {}}}, "volumeSource cannot be read"),
        ({"urls": ["https://data.example/a", "https://data.example/b"]}, "urls has 2 files"),
        ({"urls": ["chats.jsonl"]}, "urls takes http"),
        ({"urls": ["https://data.example/a"], "image": "acme/data"}, "urls cannot go with image"),
    ],
)
def test_data_that_cannot_be_fetched_is_asked_for(read, source, words):
    with pytest.raises(InputError, match=f"tuning.input.{words}.*DATA"):
        read(input=source, has_data=False)
