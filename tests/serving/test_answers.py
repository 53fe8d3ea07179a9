"""A served answer is the one that `predict` gives."""

import json
from functools import partial

import numpy as np
import pytest
import torch
import transformers
import tritonclient.http as triton

import tunery
from tests.serving.running import Served, piled_up, roughly, text_tensor
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, conversation, records
from tunery.runtimes.onnx import providers_for
from tunery.storage.model_info import read_info

READERS = (TEXT, TOKENS, ANSWERS)


def inputs_for(task):
    """Of many lengths: the last is more than the model reads at once."""
    rows = records(task, 9, seed=5)
    if task == CHAT:
        return [{"messages": row["messages"][:-1]} for row in rows] + [conversation(("user", "red " * 9))]
    long = " ".join(row["text"] for row in records(TEXT, 12)) + " café 東京"
    return [
        *rows,
        {TEXT: {"text": long}, TOKENS: {"tokens": long.split()}}.get(task) or rows[0] | {"context": long},
    ]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("precision", [None, "fp32", "int8"])
def test_alone_together_and_in_mixed_batches(made, task, precision):
    folder, inputs = made(task, precision), inputs_for(task)
    expected = roughly(tunery.predict(folder, inputs).predictions)
    with Served(f"m={folder}") as served:
        assert [served.predict("m", row)[0] for row in inputs] == expected
        assert served.predict("m", *inputs) == expected
        mixed, batches = piled_up(served, "m", [partial(served.predict, "m", row) for row in inputs])
    assert [answers[0] for answers in mixed] == expected
    # In dynamic int8, the rows of a batch would share their scales.
    assert (max(map(len, batches)) > 1) == (precision != "int8" or task == CHAT)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("binary", [True, False])
def test_through_tritons_client(made, task, binary):
    folder, inputs = made(task, "fp32"), inputs_for(task)
    expected = tunery.predict(folder, inputs).predictions
    names = {TEXT: ["text"], TOKENS: ["tokens"], ANSWERS: ["question", "context", "id"], CHAT: ["messages"]}[
        task
    ]
    cells = {
        name: [row[name] if isinstance(row[name], str) else json.dumps(row[name]) for row in inputs]
        for name in names
    }
    with Served(f"m={folder}") as served:
        declared = served.triton.get_model_metadata("m")["outputs"]
        wanted = [one["name"] for one in declared if "logits" not in one["name"]]
        result = served.triton.infer(
            "m",
            [text_tensor(name, texts, binary) for name, texts in cells.items()],
            outputs=None
            if binary
            else [triton.InferRequestedOutput(name, binary_data=False) for name in wanted],
            request_id="mine",
            request_compression_algorithm="gzip" if binary else "deflate",
        )
    assert result.get_response()["id"] == "mine"
    assert set(wanted) == expected[0].keys() - {"start", "finish_reason"}
    for name in wanted:
        column = [
            cell.decode() if isinstance(cell, bytes) else cell for (cell,) in result.as_numpy(name).tolist()
        ]
        column = list(map(json.loads, column)) if isinstance(expected[0][name], list) else column
        assert column == roughly([prediction[name] for prediction in expected])


@pytest.mark.parametrize("task", READERS)
@pytest.mark.parametrize("precision", [None, "fp32"])
def test_token_tensors_give_the_plain_models_logits(made, task, precision):
    kind = {TEXT: "SequenceClassification", TOKENS: "TokenClassification", ANSWERS: "QuestionAnswering"}[task]
    plain = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(made(task))
    tokens = transformers.AutoTokenizer.from_pretrained(made(task))(
        ["the cat", "one very old red hammer"], ["a plum", "here today"], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = plain(**tokens)
    tensors = []
    for name, values in tokens.items():
        is_mask = name == "attention_mask"
        tensors.append(triton.InferInput(name, list(values.shape), "INT32" if is_mask else "INT64"))
        tensors[-1].set_data_from_numpy(values.numpy().astype("i4" if is_mask else "i8"), name != "input_ids")
    with Served(f"m={made(task, precision)}") as served:
        result = served.triton.infer("m", tensors)
    for name, logits in expected.items():
        logits[slice(0) if task == TEXT else tokens["attention_mask"] == 0] = 0
        np.testing.assert_allclose(result.as_numpy(name), logits, atol=1e-4)


def test_a_text_that_is_cut_is_told(made):
    with Served(f"m={made(TEXT, 'fp32')}") as served:
        assert "warnings" not in served.post("m", "a cat").json()
        assert "row 2" in served.post("m", "a cat", "cat " * 99).json()["warnings"][0]
        reply = served.triton.infer("m", [text_tensor("text", ["cat " * 99])]).get_response()
        assert "truncated" in reply["parameters"]["warnings"]


@pytest.mark.parametrize("task", READERS)
def test_odd_texts_are_read_as_predict_reads_them(made, task):
    texts = ["", " ", "\0cat\ud800", "NA", 7, "[1]"]
    field = {TEXT: "text", TOKENS: "tokens", ANSWERS: "context"}[task]
    inputs = [{field: text} | ({"question": "which"} if task == ANSWERS else {}) for text in texts]
    expected = tunery.predict(made(task, "fp32"), inputs).predictions
    with Served(f"m={made(task, 'fp32')}") as served:
        for row, prediction in zip(inputs, expected, strict=True):
            answer = served.http.post("/models/m/predict", content=json.dumps({"inputs": [row]})).json()
            assert answer["predictions"][0] | {"id": ""} == roughly(prediction | {"id": ""})


def test_tensorrt_gets_only_the_graphs_that_were_made_for_it(made):
    cpu, cuda, tensorrt = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
    fused = read_info(made(TEXT, "fp32")).export
    plain = fused.model_copy(update={"format": "tensorrt", "precision": "fp16", "most_rows": 4})
    assert providers_for(None, plain, [cpu]) == providers_for("cpu", plain, [tensorrt, cuda, cpu]) == [cpu]
    assert providers_for("cuda:1", fused, [tensorrt, cuda, cpu]) == [(cuda, {"device_id": "1"}), cpu]
    (first, options), (second, _), _ = providers_for(None, plain, [tensorrt, cuda, cpu])
    assert (first, second, options["trt_fp16_enable"]) == (tensorrt, cuda, "True")
    assert options["trt_profile_max_shapes"].startswith("input_ids:4x400,attention_mask:4x400")
