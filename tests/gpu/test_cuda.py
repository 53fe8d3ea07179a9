"""Each action on a CUDA device, against the CPU."""

import pytest
import torch

import tunery
from tests.engine.test_fast_path import CASES, WITHOUT_LORA, assert_same_maths, rows_for
from tests.engine.test_resume import Crash, crash_at
from tests.runs import largest_difference, prepared
from tests.toy_data import CHAT, TASKS, TEXT, records

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]

ON_CUDA = {"device": "cuda", "train.fit_head_first": False, "method": "full"}
LEARNING = ON_CUDA | {"train.max_steps": 60, "train.batch_size": 16, "train.dropout": 0}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["full", "lora"])
def test_the_fast_path_has_the_plain_models_loss_and_gradients(tiny_model, task, method):
    spec = {"device": "cuda", "method": method, "train.precision": "fp32", "train.dropout": 0}
    cases = [case for case in CASES if method == "full" or case not in WITHOUT_LORA]
    for family in (family for family, other in cases if other == task):
        objective, _, encoded = prepared(tiny_model(family), rows_for(task), spec)
        assert objective.network.device.type == "cuda"
        assert_same_maths(objective, encoded.examples)
        assert_same_maths(objective, encoded.examples, recompute=True)


@pytest.mark.parametrize("task", TASKS)
def test_no_kernels_come_from_the_hub(tiny_model, task):
    objective, _, _ = prepared(tiny_model("llama"), rows_for(task), {"device": "cuda", "method": "full"})
    assert not any(getattr(module, "use_kernels", False) for module in objective.network.modules())


@pytest.mark.parametrize("task", TASKS)
def test_training_in_fp32_follows_the_cpus_losses(train, task):
    spec = LEARNING | {"train.precision": "fp32", "train.max_steps": 10}
    on_gpu, on_cpu = train(task, spec), train(task, spec | {"device": "cpu"})
    assert on_gpu.of("step", "loss") == pytest.approx(on_cpu.of("step", "loss"), rel=1e-3)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_model_learns_in_16_bits_and_scores_the_same_on_a_cpu(train, task, method, precision):
    run = train(task, LEARNING | {"method": method, "train.precision": precision}, records(task, 120))
    losses = run.of("step", "loss")
    assert run.result.fast_path and sum(losses[-5:]) < 0.9 * sum(losses[:5])
    on_gpu, on_cpu = (
        tunery.evaluate(run.folder, records(task, 30, seed=1), spec={"device": device})
        for device in ("cuda", "cpu")
    )
    assert on_gpu.fast_path
    assert on_gpu.metrics["loss"] == pytest.approx(on_cpu.metrics["loss"], rel=0.03, abs=0.01)


@pytest.mark.parametrize(("family", "task"), [("electra", TEXT), ("gpt_neox", CHAT)])
def test_the_plain_path_learns_in_bf16(train, tiny_model, family, task):
    run = train(task, LEARNING | {"train.precision": "bf16"}, records(task, 120), tiny_model(family))
    losses = run.of("step", "loss")
    assert not run.result.fast_path and sum(losses[-5:]) < 0.9 * sum(losses[:5])


@pytest.mark.parametrize("task", TASKS)
def test_with_no_settings_it_takes_the_gpu_and_predicts_as_a_cpu_does(tiny_model, tmp_path, task):
    model, data = tiny_model("llama" if task == CHAT else "bert"), records(task, 120)
    plan, result = tunery.plan(data, model), tunery.train(data, model, out=tmp_path)
    assert (result.spec["device"], result.spec["train"]["precision"]) == ("cuda", "bf16")
    assert plan.spec["device"] == "cuda"
    spec = {"precision": "fp32"} | ({"generate.max_new_tokens": 4} if task == CHAT else {})
    on_gpu, on_cpu = (
        tunery.predict(tmp_path, data[:8], spec=spec | {"device": device}).predictions
        for device in ("cuda", "cpu")
    )
    field = next(name for name in ("label", "tags", "answer", "text") if name in on_cpu[0])
    assert [one[field] for one in on_gpu] == [one[field] for one in on_cpu]


@pytest.mark.parametrize("task", [TEXT, CHAT])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(train, tmp_path, task, precision):
    spec = ON_CUDA | {"train.max_steps": 14, "train.checkpoint_every": 3, "train.precision": precision}
    spec |= {"train.dropout": 0.1, "train.batch_size": 32}
    with pytest.raises(Crash):
        train(task, spec, out=tmp_path / "broken", callbacks=[crash_at(8)])
    resumed = train(task, spec, out=tmp_path / "broken")
    assert resumed.of("step", "step")[0] == 7
    assert largest_difference(resumed.weights, train(task, spec).weights) == 0


def test_qlora_follows_the_cpus_losses(train):
    spec = LEARNING | {"method": "qlora", "train.precision": "fp32", "train.max_steps": 10}
    on_gpu, on_cpu = train(CHAT, spec), train(CHAT, spec | {"device": "cpu"})
    assert on_gpu.of("step", "loss") == pytest.approx(on_cpu.of("step", "loss"), rel=1e-2)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("axis", ["data", "shards", "tensor"])
def test_two_gpus_follow_the_losses_of_one(train, axis):
    spec = LEARNING | {"train.precision": "fp32", "train.max_steps": 10}
    shared = train(CHAT, spec | {"train.processes": 2, f"parallel.{axis}": 2})
    assert shared.of("step", "loss") == pytest.approx(train(CHAT, spec).of("step", "loss"), rel=1e-3)


def test_a_step_that_overfills_the_card_is_split(train, tiny_model):
    model = tiny_model("bert", intermediate_size=16384)
    spec = LEARNING | {"train.max_steps": 3, "train.batch_size": 512, "train.precision": "fp32"}
    data = records(TEXT, 600)
    whole = train(TEXT, spec, data, model)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(5e8 / torch.cuda.mem_get_info()[1])
    try:
        split = train(TEXT, spec, data, model)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert max(split.of("step", "parts")) > max(whole.of("step", "parts"))
    assert split.of("step", "loss") == pytest.approx(whole.of("step", "loss"), rel=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_a_model_is_pruned_retrained_and_exported(train, tmp_path, task):
    data, on_cuda = records(task, 120), {"device": "cuda"}
    tuned = train(task, LEARNING | {"train.max_length": 48}, data).folder
    tunery.prune(tuned, data, out=tmp_path / "pruned", spec=on_cuda | {"prune.work": 0.35})
    spec = on_cuda | {"train.max_steps": 60, "train.learning_rate": 3e-3}
    retrained = tunery.retrain(tmp_path / "pruned", data, out=tmp_path / "retrained", spec=spec)
    assert retrained.metrics["loss"] < retrained.metrics_before["loss"]
    exported = tunery.export(tmp_path / "retrained", out=tmp_path / "onnx", eval=records(task, 30, seed=1))
    assert exported.drop == pytest.approx(0, abs=0.01)
