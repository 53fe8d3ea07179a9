import json
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch
import tritonclient.http as triton
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException

import tunery
from tests import services
from tests.service.conftest import installed
from tests.toy_data import ANSWERS, TEXT, TOKENS, records
from tunery.data.reading import read_dataset
from tunery.exporting import triton as triton_writer

HAS_TENSORRT = bool(find_spec("tensorrt")) and torch.cuda.is_available()


def config_of(folder, name="model"):
    return text_format.Parse((folder / name / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())


def shapes(tensors):
    return {one.name: (model_config_pb2.DataType.Name(one.data_type), list(one.dims)) for one in tensors}


@pytest.mark.parametrize(
    ("task", "outputs"),
    [
        (TEXT, {"logits": [3]}),
        (TOKENS, {"logits": [-1, 7]}),
        (ANSWERS, {"start_logits": [-1], "end_logits": [-1]}),
    ],
)
def test_tritons_own_parser_reads_the_configuration(task, outputs, tuned, tmp_path):
    spec = {"triton": {"name": "my-model", "max_batch_size": 5, "max_queue_delay_microseconds": 77}}
    tunery.export(tuned(task), out=tmp_path, format="triton", spec=spec)
    config = config_of(tmp_path, "my-model")
    assert (config.name, config.backend, config.max_batch_size) == ("my-model", "onnxruntime", 5)
    assert config.dynamic_batching.max_queue_delay_microseconds == 77
    assert shapes(config.input) == dict.fromkeys(
        ["input_ids", "attention_mask", "token_type_ids"], ("TYPE_INT64", [-1])
    )
    assert shapes(config.output) == {name: ("TYPE_FP32", dims) for name, dims in outputs.items()}
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["my-model"]
    for folder in (tmp_path, tmp_path / "my-model/1"):
        assert tunery.evaluate(folder, records(task, 9, seed=3)).examples == 9


def test_versions_are_added_and_never_replaced_unasked(tuned, tmp_path):
    options = {"out": tmp_path, "format": "triton"}
    tunery.export(tuned(TEXT), **options)
    first = (tmp_path / "model/1/model.onnx").read_bytes()
    with pytest.raises(tunery.InputError, match=r"triton\.version=2"):
        tunery.export(tuned(TEXT), **options)
    with pytest.raises(tunery.InputError, match="needs another"):
        tunery.export(tuned(TOKENS), spec={"triton.version": 2}, **options)
    tunery.export(tuned(TEXT), precision="int8", spec={"triton.version": 2}, **options)
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == ["1", "2", "config.pbtxt"]
    assert (
        (tmp_path / "model/1/model.onnx").read_bytes()
        == first
        != (tmp_path / "model/2/model.onnx").read_bytes()
    )
    assert "also has 2" in tunery.export(tuned(TEXT), overwrite=True, **options).warnings[0]


def ask(client, model, rows):
    inputs = [triton.InferInput(name, [len(rows), 1], "BYTES") for name in rows[0]]
    for tensor in inputs:
        tensor.set_data_from_numpy(np.array([[row[tensor.name()]] for row in rows], dtype=object))
    return client.async_infer(model, inputs)


def test_real_triton_takes_raw_text_and_answers_as_predict_does(tuned, tmp_path):
    kind, repository = installed(services.Triton), tmp_path / "repository"
    tunery.export(tuned(TEXT), out=tmp_path / "int8", precision="int8")
    sources = {"labels": tmp_path / "int8", "tags": tuned(TOKENS), "answers": tuned(ANSWERS)}
    for name, source in sources.items():
        spec = {"triton": {"name": name, "backend": "python", "max_queue_delay_microseconds": 200_000}}
        tunery.export(source, out=repository, format="triton", spec=spec)
        assert config_of(repository, name).backend == "python"
    texts = [{"text": row["text"]} for row in records(TEXT, 6, seed=3)] + [{"text": "Ünïcode 東京 cat"}]
    questions = [{key: row[key] for key in ("question", "context")} for row in records(ANSWERS, 6, seed=3)]

    with kind(repository) as server:
        client = triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=4)
        for name, rows, field, read in (
            ("labels", texts, "label", bytes.decode),
            ("tags", texts, "tags", json.loads),
            ("answers", questions, "answer", bytes.decode),
        ):
            replies = [ask(client, name, part) for part in (rows[:1], rows[1:])]
            found = [read(cell) for reply in replies for cell in reply.get_result().as_numpy(field).ravel()]
            assert found == [one[field] for one in tunery.predict(sources[name], rows).predictions]
        (counts,) = client.get_inference_statistics("labels")["model_stats"]
        assert (counts["inference_count"], counts["execution_count"]) == (7, 1)

        bad, good = ask(client, "labels", [{"text": b"\xff"}]), ask(client, "labels", texts[:1])
        (score,) = good.get_result().as_numpy("score").ravel()
        assert score == pytest.approx(
            tunery.predict(sources["labels"], texts[:1]).predictions[0]["score"], abs=1e-4
        )
        with pytest.raises(InferenceServerException, match="utf-8"):
            bad.get_result()
        client.close()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_without_tensorrt_triton_is_told_to_build_the_engine(precision, tuned, tmp_path, monkeypatch):
    monkeypatch.setattr(triton_writer, "tensorrt_library", lambda: None)
    rows = records(ANSWERS, 30, seed=3)
    result = tunery.export(
        tuned(ANSWERS), out=tmp_path, format="tensorrt", precision=precision, eval=rows, max_drop=7
    )
    assert (result.runtime, result.examples, "no engine was built" in result.warnings[-1]) == (
        "ONNX Runtime",
        30,
        True,
    )
    (accelerator,) = config_of(tmp_path).optimization.execution_accelerators.gpu_execution_accelerator
    assert (accelerator.name, accelerator.parameters["precision_mode"]) == ("tensorrt", precision.upper())
    assert (
        accelerator.parameters["trt_profile_max_shapes"]
        == "input_ids:32x48,attention_mask:32x48,token_type_ids:32x48"
    )
    graph = onnx.load(tmp_path / "model/1/model.onnx").graph
    assert {node.domain for node in graph.node} == {""}
    zero_points = [
        onnx.numpy_helper.to_array(one) for one in graph.initializer if one.name.endswith("zero_point")
    ]
    assert bool(zero_points) == (precision == "int8")
    assert all(one.dtype == np.int8 and not one.any() for one in zero_points)


@pytest.mark.gpu
@pytest.mark.hub
@pytest.mark.skipif(not HAS_TENSORRT, reason="needs a GPU and TensorRT")
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_bert_engines_for_question_answering_pass_the_gate_and_are_timed(
    precision, shared_data, tmp_path, record_property
):
    from tunery.actions.inference import get_ready
    from tunery.specs.context import Context
    from tunery.specs.inference import EvaluateSpec
    from tunery.tasks.timing import milliseconds

    data = shared_data / "squad/dev.json"
    result = tunery.export(
        "distilbert-squad", out=tmp_path, format="tensorrt", precision=precision, eval=data
    )
    assert (result.runtime, config_of(tmp_path).platform) == ("TensorRT", "tensorrt_plan")
    assert result.drop <= 1 and result.metrics["f1"] > 0.8
    engine, eager = (
        get_ready(EvaluateSpec(model=str(model)), read_dataset(data), Context(), labelled=True)
        for model in (tmp_path, "distilbert-squad")
    )
    times = milliseconds([engine.runner.outputs_alone, eager.runner.outputs_alone], engine.encoded.examples)
    record_property("milliseconds of the engine and of PyTorch", times)
    print(f"{precision}: {times[0]:.2f} ms, against {times[1]:.2f} in PyTorch")
