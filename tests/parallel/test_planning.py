"""The layout that the planner picks, those that it refuses, and how examples are dealt out."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tunery
from tests.toy_data import CHAT, TEXT, records
from tunery.engine.examples import Example
from tunery.engine.parallel.balance import deal
from tunery.presets import planner
from tunery.presets.architecture import Architecture
from tunery.presets.hardware import Hardware
from tunery.presets.memory_use import training_bytes
from tunery.presets.workload import Workload
from tunery.specs import parsing
from tunery.specs.train import TrainSpec

LLAMA_8B = {"model_type": "llama", "hidden_size": 4096, "num_hidden_layers": 32, "vocab_size": 128_256}
LLAMA_8B |= {
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14_336,
    "dtype": "bfloat16",
}


def planned(gigabytes, length=512, **spec):
    work = Workload(examples=10_000, tokens=length, keys=length, longest=length, read=length)
    return planner.plan(
        parsing.build(TrainSpec, {"train.max_length": length}, spec),
        planner.Subject("it", Architecture.of(LLAMA_8B, "it")),
        planner.DataFacts(CHAT, length, lambda _: work),
        Hardware("cuda", 32, 10**12, "GPU", int(gigabytes * 1e9), has_bf16=True),
    )


@pytest.mark.parametrize(
    ("gigabytes", "processes", "method", "chosen"),
    [
        (80, 8, None, ("lora", 8, 1, 1)),
        (80, 8, "full", ("full", 2, 4, 1)),
        (60, 8, "full", ("full", 1, 8, 1)),
        (18, 4, None, ("lora", 1, 4, 1)),
        (15, 1, None, ("qlora", 1, 1, 1)),
    ],
)
def test_a_model_is_cut_into_as_few_pieces_as_fit(gigabytes, processes, method, chosen):
    plan = planned(gigabytes, method=method, **{"train.processes": processes})
    layout = plan.run.layout
    assert (plan.spec.method, layout.data, layout.shards, layout.tensor) == chosen
    assert plan.spec.parallel.shards == (layout.shards if processes > 1 else None)
    assert training_bytes(plan.run) <= gigabytes * 1e9


def test_layers_are_shared_when_one_long_example_is_too_much_for_a_process():
    plan = planned(80, length=65_536, **{"train.processes": 8})
    assert plan.run.layout.tensor > 1
    assert "Shards alone" in plan.reasons["parallel.tensor"]


def test_lora_is_not_given_up_for_mere_headroom():
    needed = training_bytes(
        planned(1000, **{"train.micro_batch_tokens": 512, "train.activation_checkpointing": True}).run
    )
    assert planned(1.01 * needed / 1e9).spec.method == "lora"
    assert planned(0.99 * needed / 1e9).spec.method == "qlora"


@pytest.mark.parametrize(
    ("task", "family", "spec", "problem", "nearest"),
    [
        (CHAT, "llama", {"train.processes": 4, "parallel.tensor": 4}, "2 key and value heads", (2, 1, 2)),
        (CHAT, "gpt2", {"train.processes": 6, "parallel.tensor": 3}, "4 heads", (3, 1, 2)),
        (TEXT, "bert", {"train.processes": 2, "parallel.tensor": 2}, "only a decoder", (2, 1, 1)),
        (CHAT, "gpt_neox", {"train.processes": 2, "parallel.tensor": 2}, "the fast path", (2, 1, 1)),
    ],
)
def test_an_impossible_layout_is_refused_with_one_that_works(
    tiny_model, task, family, spec, problem, nearest
):
    with pytest.raises(tunery.InputError, match=problem) as refusal:
        tunery.plan(records(task), tiny_model(family), spec=spec)
    advised = dict(re.findall(r"--set (\S+)=(\d+)", str(refusal.value)))
    assert tuple(map(int, advised.values())) == nearest
    assert (
        tunery.plan(records(task), tiny_model(family), spec=spec | advised).spec["parallel"]["data"]
        == nearest[0]
    )


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(1, 8))
def test_every_example_is_dealt_once_and_no_hand_could_pass_one_to_advantage(lengths, hands):
    examples = [Example(number, *[np.zeros(length, np.int64)] * 3) for number, length in enumerate(lengths)]
    dealt = deal(examples, hands, shares_prefixes=False)
    assert sorted(one.record for hand in dealt for one in hand) == list(range(len(lengths)))
    tokens = [sum(map(len, hand)) for hand in dealt]
    assert tokens[0] - tokens[-1] == max(tokens) - min(tokens) <= min(map(len, dealt[0]))
