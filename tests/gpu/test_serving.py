"""The inference server on a CUDA device."""

import pytest
import torch
import transformers

import tunery
from tests import tiny
from tests.serving.running import Served, roughly
from tests.serving.test_answers import READERS, inputs_for
from tests.serving.test_decoding import assert_steps_give_the_plain_logits, replies_of
from tests.toy_data import CHAT, records
from tunery.serving.chat.torch_decoders import PackedDecoder

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]


@pytest.mark.parametrize("family", tiny.DECODERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)], ids=str)
def test_shared_steps_give_the_plain_logits(tiny_model, family, dtype, tolerance):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(family), dtype=dtype).cuda()
    assert_steps_give_the_plain_logits(PackedDecoder(network, 2000), network, tolerance)


@pytest.mark.parametrize("task", READERS)
def test_answers_are_those_of_the_cpu_and_the_card_is_reported(train, task):
    folder, inputs = train(task).folder, inputs_for(task)
    expected = roughly(tunery.predict(folder, inputs, spec={"device": "cpu"}).predictions)
    with Served(f"m={folder}", device=None) as served:
        assert served.model("m").device == "cuda" and served.predict("m", *inputs) == expected
        assert served.metric("nv_gpu_memory_total_bytes") > served.metric("nv_gpu_memory_used_bytes") > 0
        assert served.metric('tunery_models_memory_bytes{memory="gpu"}') > 0


def test_adapters_share_steps(train, tiny_model):
    spec = {"method": "lora", "train.max_steps": 120, "train.learning_rate": 0.01}
    kinds = {"a": "animal", "b": "fruit"}
    folders = {name: train(CHAT, spec, records(CHAT, kinds=[kind])).folder for name, kind in kinds.items()}
    row = {"messages": records(CHAT, 1)[0]["messages"][:-1]}
    with Served(*(f"{name}={folder}" for name, folder in folders.items()), device="cuda") as served:
        replies, steps = replies_of(served, ["a", "b", "a"], [row] * 3)
        assert isinstance(served.model("a").engine.decoder, PackedDecoder)
    assert max(map(len, steps)) == 3
    assert [reply[:5] for reply in replies] == ["anima", "fruit", "anima"]
