import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import transformers

import tunery
from tests import tiny
from tests.runs import weights_in
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, records
from tunery.exporting import onnx_cpu, onnx_files
from tunery.runtimes.onnx import library
from tunery.specs.registry import TASKS as FACTS

BARELY_TRAINED = {"train.max_steps": 1, "train.fit_head_first": False}
ANY_DROP = {"max_drop": 100}


def operators(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def briefly(predictions):
    return [
        {key: one[key] for key in one.keys() & {"label", "tags", "answer", "text", "finish_reason"}}
        for one in predictions
    ]


@pytest.mark.parametrize("task", TASKS)
def test_an_export_scores_and_predicts_as_its_source_does(task, tuned, tmp_path):
    source, rows = tuned(task), records(task, 20, seed=3)
    result = tunery.export(source, out=tmp_path, eval=rows)
    assert (result.runtime, result.drop, result.examples, result.warnings) == ("ONNX Runtime", 0, 20, [])
    assert result.source_metrics == pytest.approx(tunery.evaluate(source, rows).metrics, rel=1e-4)
    assert tunery.evaluate(tmp_path, rows).metrics == pytest.approx(result.source_metrics, rel=1e-3)
    assert briefly(tunery.predict(tmp_path, rows).predictions) == briefly(
        tunery.predict(source, rows).predictions
    )
    assert ("MultiHeadAttention" in operators(tmp_path)) == (task != CHAT)


@pytest.mark.parametrize(
    ("family", "task"),
    [
        *((family, TOKENS) for family in ("distilbert", "xlm-roberta", "electra")),
        *((family, CHAT) for family in (*tiny.DECODERS, "gpt_neox") if family != "llama"),
        ("roberta", TEXT),
        ("qwen2", TEXT),
        ("gpt2", ANSWERS),
    ],
)
def test_every_family_passes_the_gate(family, task, tuned, tmp_path):
    assert tunery.export(tuned(task, family, BARELY_TRAINED), out=tmp_path).difference < 1e-4


@pytest.mark.parametrize("family", ["modernbert", "mpnet"])
def test_so_do_encoders_with_windows_or_an_attention_of_their_own(family, tmp_path):
    tokenizer = tiny.word_pieces()
    sizes = tiny.ENCODERS["bert"] | {
        "vocab_size": len(tokenizer),
        "initializer_range": 0.3,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(family, **sizes, local_attention=6, id2label={0: "a", 1: "b"})
    transformers.AutoModelForTokenClassification.from_config(config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    assert tunery.export(tmp_path / "model", out=tmp_path / "out").difference < 1e-4


def test_plain_onnx_runtime_takes_any_batch_and_length_with_padding(tuned, tmp_path):
    tunery.export(tuned(TEXT), out=tmp_path)
    session = library().InferenceSession(tmp_path / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(tuned(TEXT))
    assert json.loads((tmp_path / "config.json").read_text())["id2label"]["0"] == "animal"
    for texts in (["cat"], ["the red one " * 40, "pear", "a b c d e f g"], ["dog"] * 7):
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        (found,) = session.run(None, {name: values.numpy() for name, values in inputs.items()})
        np.testing.assert_allclose(found, network(**inputs).logits.detach(), atol=1e-4)


def test_steering_to_faster_kernels_changes_no_output_with_or_without_padding(tuned, tmp_path):
    tunery.export(tuned(TOKENS), out=tmp_path)
    onnx_cpu.streamline((model := onnx.load(tmp_path / "model.onnx")).graph)
    options = library().SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    steered = library().InferenceSession(model.SerializeToString(), options)
    kernels = {node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node}
    assert "If" in kernels and "SkipLayerNormalization" not in kernels
    plain = library().InferenceSession(tmp_path / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for texts in (["the red cat"], ["the red one " * 9, "pear"]):
        inputs = dict(tokenizer(texts, padding=True, return_tensors="np"))
        np.testing.assert_allclose(steered.run(None, inputs), plain.run(None, inputs), atol=1e-4)


def test_an_encoders_export_runs_without_torch(tuned, tmp_path):
    tunery.export(tuned(ANSWERS), out=tmp_path)
    program = (
        "import sys, tunery; tunery.predict(sys.argv[1], [{'question': 'which', 'context': 'a cat'}]);"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


@pytest.mark.parametrize("task", [TEXT, CHAT])
@pytest.mark.parametrize(
    ("precision", "spec", "operator", "most_size"),
    [
        ("fp16", {}, "Cast", 0.7),
        ("int8", {}, "DynamicQuantizeLinear", 0.5),
        ("int8", {"int8.method": "calibrated"}, "QuantizeLinear", 0.5),
    ],
)
def test_fewer_bits_make_a_smaller_file_that_still_scores(
    task, precision, spec, operator, most_size, tuned, tmp_path
):
    source, rows = tuned(task, hidden_size=96, intermediate_size=384), records(task, 60, seed=3)
    result = tunery.export(source, out=tmp_path, precision=precision, eval=rows, max_drop=5, spec=spec)
    assert operator in operators(tmp_path)
    assert ("If" in operators(tmp_path)) == (precision == "int8" and task == TEXT)
    assert result.bytes == (tmp_path / "model.onnx").stat().st_size < most_size * result.source_bytes
    assert result.metrics[FACTS[task].gate_metric] > 0.8
    assert tunery.evaluate(tmp_path, rows).metrics == pytest.approx(result.metrics)
    alone = tunery.predict(tmp_path, rows[:1]).predictions
    assert alone == [pytest.approx(tunery.predict(tmp_path, rows[:9]).predictions[0], abs=1e-3)]


def test_scales_come_from_the_calibration_data(tuned, tmp_path):
    def scales(name, calibration, **spec):
        spec |= {"int8.method": "calibrated"} | ANY_DROP
        options = {"precision": "int8", "eval": records(TEXT, 9, seed=3), "calibration": calibration}
        tunery.export(tuned(TEXT), out=tmp_path / name, spec=spec, **options)
        weights = onnx.load(tmp_path / name / "model.onnx").graph.initializer
        return [
            onnx.numpy_helper.to_array(one).item() for one in weights if "scale" in one.name and not one.dims
        ]

    assert scales("a", None) != scales("b", records(TEXT)) != scales("c", records(TEXT), **{"int8.rows": 9})
    assert scales("d", [{"text": row["text"]} for row in records(TEXT)]) == scales("e", records(TEXT))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_large_weights_go_in_a_file_beside_the_graph(precision, tuned, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "MOST_BYTES", 0)
    result = tunery.export(tuned(TEXT), out=tmp_path, precision=precision)
    assert result.bytes == sum((tmp_path / name).stat().st_size for name in ("model.onnx", "model.onnx.data"))
    assert tunery.predict(tmp_path, text="the cat").predictions[0]["label"] == "animal"


def test_an_exported_decoder_draws_by_the_settings(tuned, tmp_path):
    tunery.export(tuned(CHAT, spec=BARELY_TRAINED), out=tmp_path)

    def reply(**settings):
        spec = {"generate": {"max_new_tokens": 6} | settings}
        return tunery.predict(tmp_path, text="cat", spec=spec).predictions[0]["text"]

    assert reply() == reply(temperature=1, top_p=1e-6) != reply(temperature=1)
    assert reply(temperature=1) == reply(temperature=1) != reply(temperature=1, seed=1)


@pytest.mark.parametrize("task", [TEXT, CHAT])
def test_hf_has_the_adapter_merged(task, tuned, tmp_path):
    source, rows = tuned(task, spec={"method": "lora"}), records(task, 20, seed=3)
    result = tunery.export(source, out=tmp_path / "a", format="hf", eval=rows)
    assert result.metrics == pytest.approx(tunery.evaluate(source, rows).metrics, rel=1e-4)
    assert not any(
        "lora" in name for name in (*weights_in(tmp_path / "a"), *map(str, (tmp_path / "a").glob("a*")))
    )
    tunery.export(source, out=tmp_path / "b", format="hf", precision="fp16")
    assert transformers.AutoModel.from_pretrained(tmp_path / "b").dtype == torch.float16
