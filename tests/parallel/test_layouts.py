"""Every layout gives the losses, the scores and the weights of one process."""

import itertools
import json
import math
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import tunery
from tests import runs, tiny
from tests.parallel.members import Members
from tests.pretraining import corpora
from tests.runs import largest_difference
from tests.toy_data import ANSWERS, CHAT, LABELS, NUMBERS, PAIRS, REWRITING, SPEECH, TEXT, TOKENS, records
from tunery.actions.train import agreeing
from tunery.actions.train.launching.handover import Failure
from tunery.engine.team import Team
from tunery.specs.train import TrainSpec

# Rounding moves a gradient that is zero in theory, and Adam would turn that into a whole step.
EXACT = {"train.dropout": 0, "train.eval_every": 2, "train.optimizer": "sgd", "train.learning_rate": 0.05}
EXACT |= {"train.batch_size": 7, "eval.holdout": 0.2}
FULL, LORA = {"method": "full"}, {"method": "lora", "lora.rank": 3}
ADAM = {"train.optimizer": "adamw", "train.learning_rate": 1e-3}
DATA, SHARDS, TENSOR = ({f"parallel.{axis}": 2} for axis in ("data", "shards", "tensor"))


@pytest.fixture(scope="module")
def members():
    yield (made := Members())
    made.close()


@pytest.fixture
def together(members, tmp_path):
    numbers = itertools.count()

    def run(task, model, spec, layout, out=None, action="train", **options):
        out = out or tmp_path / f"team-{next(numbers)}"
        size = math.prod(layout.values())
        inputs = (records(task), model) if action == "train" else (model, records(task))
        answers = members.run(size, action, *inputs, out=out, spec=runs.QUICK | spec | layout, **options)
        for outcome, _ in answers:
            if isinstance(outcome, Failure):
                raise outcome.error()
        assert all(outcome == answers[0][0] for outcome, _ in answers)
        assert answers[0][0].processes == size
        return runs.Run(*answers[0], out)

    return run


def assert_alike(shared, alone, tolerance=1e-5):
    assert shared.result.fast_path == alone.result.fast_path
    assert shared.of("step", "loss") == pytest.approx(alone.of("step", "loss"), abs=tolerance)
    assert shared.of("step", "gradient_norm") == pytest.approx(
        alone.of("step", "gradient_norm"), rel=10 * tolerance
    )
    assert shared.result.metrics == pytest.approx(alone.result.metrics, abs=tolerance)
    assert shared.result.metrics_before == pytest.approx(alone.result.metrics_before, abs=tolerance)
    assert largest_difference(shared.weights, alone.weights) < tolerance


CASES = [
    *((TEXT, "bert", FULL, layout) for layout in (DATA, SHARDS)),
    (TOKENS, "bert", FULL, DATA),
    (ANSWERS, "bert", FULL, SHARDS),
    (LABELS, "bert", FULL, DATA),
    (NUMBERS, "bert", FULL, SHARDS),
    (REWRITING, "t5", FULL, DATA),
    (SPEECH, "whisper", LORA, DATA),
    *(
        (CHAT, "llama", how, layout)
        for how in (FULL | ADAM, LORA | ADAM)
        for layout in (DATA, SHARDS, TENSOR)
    ),
    *((CHAT, family, FULL, TENSOR) for family in tiny.DECODERS if family != "llama"),
    *((CHAT, family, LORA, TENSOR) for family in ("gpt2", "phi3")),
    *((CHAT, "qwen3", FULL, DATA | other) for other in (SHARDS, TENSOR)),
    (CHAT, "qwen3", FULL, {"parallel.shards": 3}),
    (CHAT, "llama", LORA | {"train.activation_checkpointing": True}, SHARDS | TENSOR),
    (CHAT, "llama", FULL | {"train.micro_batch_tokens": 70}, SHARDS),
    (CHAT, "llama", FULL | {"train.batch_size": 1}, SHARDS),
    (CHAT, "llama", FULL | {"train.batch_size": 1}, DATA),
    (CHAT, "llama", {"method": "qlora"}, SHARDS),
    (CHAT, "gpt_neox", FULL | {"train.activation_checkpointing": True}, SHARDS),
    *((PAIRS, "llama", how, layout) for how, layout in ((FULL, SHARDS), (LORA, DATA), (LORA, TENSOR))),
    (TEXT, "qwen3", FULL, TENSOR),
    (TEXT, "distilbert", LORA | {"train.loss.class_weights": {"fruit": 5}}, SHARDS),
    (TEXT, "roberta", FULL | {"train.fast_path": False, "train.freeze_layers": 1}, SHARDS),
]


@pytest.mark.parametrize(("task", "family", "spec", "layout"), CASES, ids=str)
def test_a_layout_computes_what_one_process_does(train, together, tiny_model, task, family, spec, layout):
    model = tiny_model(family)
    alone, shared = train(task, EXACT | spec, model=model), together(task, model, EXACT | spec, layout)
    assert_alike(shared, alone, 1e-4 if "adamw" in spec.values() else 2e-5)
    assert shared.result.fast_path == (family != "gpt_neox" and spec.get("train.fast_path", True))
    for name in ("config.json", "adapter_config.json"):
        if (alone.folder / name).exists():
            ours, theirs = (json.loads((run.folder / name).read_text()) for run in (shared, alone))
            assert {**ours, "target_modules": 0} == {**theirs, "target_modules": 0}


@pytest.mark.parametrize(("family", "layout"), [("gpt2", SHARDS | TENSOR), ("llama", DATA), ("bert", SHARDS)])
def test_a_model_from_nothing_is_the_same_in_any_layout(members, tmp_path, family, layout):
    spec, events = corpora.new(family) | EXACT | {"train.max_steps": 4}, []
    alone = tunery.train(corpora.documents(), out=tmp_path / "alone", spec=spec, callbacks=[events.append])
    size, out = math.prod(layout.values()), tmp_path / "shared"
    (shared, theirs), *_ = members.run(size, "train", corpora.documents(), out=out, spec=spec | layout)
    assert_alike(runs.Run(shared, theirs, out), runs.Run(alone, events, tmp_path / "alone"), 1e-4)
    assert shared.samples == alone.samples


@pytest.mark.parametrize("how", [FULL, LORA], ids=str)
def test_a_model_stored_in_16_bits_is_divided_from_its_files(train, together, tiny_model, tmp_path, how):
    source = tiny_model("qwen3")
    transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16).save_pretrained(
        tmp_path / "half"
    )
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path / "half")
    alone = train(CHAT, EXACT | how, model=tmp_path / "half")
    assert_alike(together(CHAT, tmp_path / "half", EXACT | how, SHARDS | TENSOR), alone)


def test_four_bit_layers_with_no_adapter_are_summed_over_the_processes_too(train, together, tiny_model):
    # Pieces as wide as a block of scales are rounded as the whole is.
    model = tiny_model("llama", hidden_size=128, intermediate_size=128, num_hidden_layers=1)
    spec = EXACT | {"method": "qlora", "lora.targets": ["q_proj"]}
    assert_alike(together(CHAT, model, spec, TENSOR), train(CHAT, spec, model=model))


@pytest.mark.parametrize(
    ("task", "family", "spec", "precision"),
    [
        (CHAT, "llama", FULL, "fp16"),
        (CHAT, "llama", LORA, "bf16"),
        (TOKENS, "bert", FULL | {"train.dropout": 0.001}, "bf16"),
    ],
    ids=str,
)
def test_shards_train_in_16_bits(train, together, tiny_model, task, family, spec, precision):
    spec = EXACT | spec | {"train.precision": precision}
    alone, shared = (
        train(task, spec, model=tiny_model(family)),
        together(task, tiny_model(family), spec, SHARDS),
    )
    assert shared.of("step", "loss") == pytest.approx(alone.of("step", "loss"), rel=0.1)
    assert {weight.dtype for weight in shared.weights.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("task", "family", "how", "first", "then"),
    [
        (CHAT, "qwen3", FULL, SHARDS, {}),
        (CHAT, "qwen3", FULL, {}, SHARDS | TENSOR),
        (CHAT, "phi3", FULL, TENSOR, SHARDS),
        (CHAT, "llama", LORA, SHARDS | TENSOR, DATA),
        (CHAT, "llama", {"method": "qlora"}, SHARDS, {}),
        (TEXT, "distilbert", LORA, DATA, SHARDS),
    ],
    ids=str,
)
def test_a_run_resumes_in_another_layout(
    train, together, tiny_model, tmp_path, task, family, how, first, then
):
    model, spec = tiny_model(family), EXACT | ADAM | how | {"train.checkpoint_every": 2}

    def run(layout, **options):
        return (
            together(task, model, spec, layout, **options)
            if layout
            else train(task, spec, model=model, **options)
        )

    unbroken = run(first)
    resumed = run(then, out=tmp_path / "resumed", resume=unbroken.folder / "checkpoints/step-2")
    assert resumed.of("step", "step") == [3, 4]
    assert resumed.of("step", "loss") == pytest.approx(unbroken.of("step", "loss")[2:], abs=1e-5)
    assert largest_difference(resumed.weights, unbroken.weights) < 1e-4


def test_each_process_writes_a_share_of_a_checkpoint_that_is_still_a_model(together, tiny_model):
    run = together(CHAT, tiny_model("llama"), EXACT | FULL | ADAM | {"train.checkpoint_every": 2}, SHARDS)
    checkpoint = run.folder / "checkpoints/step-2"
    for kind in ("model", "optimizer"):
        one, other = (load_file(checkpoint / f"{kind}-0000{n}-of-00002.safetensors") for n in (1, 2))
        assert one and other and one.keys().isdisjoint(other)
    _, report = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, output_loading_info=True)
    assert not any(report.values())
    scored = tunery.evaluate(checkpoint, records(CHAT))
    assert scored.metrics == pytest.approx(run.of("evaluation", "metrics")[0], abs=1e-5)


def test_nodes_with_no_disk_in_common_distil_save_and_resume(train, together, tiny_model, tmp_path):
    teacher, student = train(TOKENS).folder, tiny_model("distilbert")
    spec = EXACT | {"teacher": str(teacher), "train.checkpoint_every": 2}
    alone = tunery.retrain(student, records(TOKENS), out=tmp_path / "alone", spec=runs.QUICK | spec)
    first = together(TOKENS, student, spec, SHARDS, action="retrain", apart=True)
    checkpoint = first.folder / "checkpoints/step-2"
    assert sorted(file.name for file in checkpoint.glob("*.safetensors")) == [
        "model.safetensors",
        "optimizer.safetensors",
    ]
    second = together(TOKENS, student, spec, SHARDS, action="retrain", apart=True, resume=checkpoint)
    assert second.of("step", "step") == [3, 4]
    for run in (first, second):
        assert largest_difference(run.weights, runs.weights_in(Path(alone.model))) < 1e-5


def test_processes_that_share_a_layer_drop_the_same_values_and_others_do_not(together, train, tiny_model):
    model, spec = tiny_model("gpt2", attn_pdrop=0.0, resid_pdrop=0.5), EXACT | FULL | {"train.dropout": None}
    assert_alike(together(CHAT, model, spec, TENSOR), train(CHAT, spec, model=model))


def stop_at_step_two(event):
    if event.kind == "step" and event.step == 2 and torch.distributed.get_rank() == 1:
        raise tunery.StopTraining


def reply_length(records, predictions):
    return sum(len(one["text"]) for one in predictions)


def test_a_callback_on_any_process_ends_the_run_and_a_metric_sees_generated_text(together, train, tiny_model):
    model = tiny_model("llama", num_hidden_layers=1, max_position_embeddings=48)
    spec = EXACT | FULL | {"eval.holdout": 0.03}
    shared = together(CHAT, model, spec, SHARDS, callbacks=[stop_at_step_two], metric=reply_length)
    alone = train(CHAT, spec, model=model, metric=reply_length)
    assert shared.result.steps == 2
    assert shared.result.metrics == pytest.approx(alone.of("evaluation", "metrics")[0], abs=1e-5)
    spec |= {"train.precision": "bf16", "train.max_steps": 1}
    assert together(CHAT, model, spec, SHARDS, metric=reply_length).result.metrics["reply_length"] > 0


def test_a_finished_run_is_found_by_every_process(together, tiny_model):
    first = together(TOKENS, tiny_model("bert"), EXACT, DATA)
    again = together(TOKENS, tiny_model("bert"), EXACT, DATA, out=first.folder)
    assert (again.of("step", "step"), again.result.metrics) == ([], first.result.metrics)


def test_nodes_that_plan_otherwise_are_refused():
    class Two(Team):
        def from_all(self, own):
            return [own, own | {"method": "qlora"}]

    with pytest.raises(tunery.InputError, match="method is qlora on node 1, but lora on node 0"):
        agreeing.on_the_plan(TrainSpec(), TrainSpec(method="lora"), Two(size=2))
