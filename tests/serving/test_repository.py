"""Versions, loading on demand, and the memory budget."""

import gc
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from tritonclient.utils import InferenceServerException

import tunery
from tests import services
from tests.conftest import skip_outside_ci
from tests.services import eventually
from tests.serving.running import Served, roughly, text_tensor
from tests.toy_data import TEXT
from tunery.serving.places import Source
from tunery.storage.remote.access import CLOUD_VARIABLES

ASKED = "the red cat"


@pytest.fixture
def versions(made):
    """Two models that answer differently, and their answers."""
    folders = [made(TEXT, "fp32", seed) for seed in (0, 1)]
    answers = [roughly(tunery.predict(folder, text=ASKED).predictions) for folder in folders]
    assert answers[0] != tunery.predict(folders[1], text=ASKED).predictions
    return folders, answers


def states(served):
    return {
        (one["name"], one["version"]): (one["state"], one["reason"])
        for one in served.triton.get_model_repository_index()
    }


@contextmanager
def steady_traffic(served, *names):
    """Gives the answers so far. Any failed request fails the test."""
    done, answers = threading.Event(), []

    def ask(name):
        while not done.is_set():
            answers.append(served.predict(name, ASKED))

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(ask, name) for name in names]
        try:
            yield answers
        finally:
            done.set()
        for client in clients:
            client.result()


def test_tritons_client_steers_a_repository(versions, tmp_path):
    (old, new), (old_answer, new_answer) = versions
    for place, folder in {"a/1": old, "a/2": new, "a/007": old, "b": old, ".hidden": old}.items():
        shutil.copytree(folder, tmp_path / place)
    with Served(tmp_path) as served:
        client = served.triton
        assert client.is_server_live() and client.is_server_ready()
        assert "statistics" in client.get_server_metadata()["extensions"]
        assert states(served) == dict.fromkeys(
            [("a", "1"), ("a", "2"), ("b", "1")], ("READY", "loads on demand")
        )
        assert (
            client.is_model_ready("a", "1")
            and not client.is_model_ready("a", "3")
            and not client.is_model_ready("c")
        )
        assert (served.predict("a", ASKED), served.predict("a/versions/1", ASKED)) == (new_answer, old_answer)
        result = client.infer("a", [text_tensor("text", [ASKED] * 3)], model_version="1")
        assert result.get_response()["model_version"] == "1"
        assert client.get_model_metadata("a")["versions"] == ["1", "2"]
        config = client.get_model_config("a")
        assert (config["backend"], config["input"][0]["data_type"]) == ("onnxruntime", "TYPE_STRING")
        counts = [
            (one["version"], one["inference_count"])
            for one in client.get_inference_statistics()["model_stats"]
        ]
        assert counts == [("1", 4), ("2", 1), ("1", 0)]

        client.unload_model("a")
        assert states(served)["a", "2"] == ("UNAVAILABLE", "unloaded") and not client.is_model_ready("a")
        assert served.metric("tunery_model_loaded") == 0
        with pytest.raises(InferenceServerException, match="was unloaded"):
            client.infer("a", [text_tensor("text", [ASKED])])
        shutil.copytree(old, tmp_path / "a/3")
        client.load_model("a")
        assert states(served)["a", "3"] == ("READY", "") and served.predict("a", ASKED) == old_answer
        with pytest.raises(InferenceServerException, match="no model 'c'"):
            client.load_model("c")


def test_its_configuration_is_one_that_triton_parses(versions):
    from google.protobuf import json_format
    from tritonclient.grpc import model_config_pb2

    with Served(f"m={versions[0][0]}") as served:
        config = json_format.ParseDict(served.triton.get_model_config("m"), model_config_pb2.ModelConfig())
    assert config.HasField("dynamic_batching") and config.parameters["task"].string_value == TEXT


@pytest.mark.parametrize("place", ["m/2", "m/1"])
@pytest.mark.parametrize("has_room_for_both", [True, False])
def test_a_new_version_replaces_the_old_with_no_failed_request(versions, tmp_path, place, has_room_for_both):
    (old, new), (old_answer, new_answer) = versions
    shutil.copytree(old, tmp_path / "m/1")
    memory = (9 if has_room_for_both else 2) * (old / "model.onnx").stat().st_size / 1e9
    with Served(tmp_path, poll=0.03, memory=memory) as served, steady_traffic(served, "m", "m") as answers:
        before = weakref.ref(served.model("m"))
        eventually(lambda: answers)
        shutil.copytree(new, tmp_path / place, dirs_exist_ok=True)
        eventually(lambda: answers[-1] == new_answer and served.metric("tunery_model_loaded") == 1)
        eventually(lambda: gc.collect() < 0 or before() is None)
    assert answers[0] == old_answer and all(answer in (old_answer, new_answer) for answer in answers)


def test_a_broken_version_leaves_the_old_one_answering_until_it_is_mended(versions, tmp_path):
    (old, new), (old_answer, new_answer) = versions
    shutil.copytree(old, tmp_path / "m/1")
    with Served(tmp_path, poll=0.03) as served, steady_traffic(served, "m") as answers:
        shutil.copytree(new, tmp_path / ".copy")
        (tmp_path / ".copy/model.onnx").write_bytes(b"half")
        (tmp_path / ".copy").rename(tmp_path / "m/2")
        eventually(lambda: served.metric("tunery_model_load_failed"))
        assert "cannot load" in states(served)["m", "2"][1] and served.predict("m", ASKED) == old_answer
        assert served.post("m/versions/2", ASKED).status_code == 503
        with Served(tmp_path) as restarted:
            assert restarted.predict("m", ASKED) == old_answer
        shutil.copy(new / "model.onnx", tmp_path / "m/2")
        eventually(lambda: answers[-1] == new_answer)
        shutil.rmtree(tmp_path / "m/2")
        eventually(lambda: answers[-1] == old_answer)


def test_a_broken_version_is_tried_once_and_does_not_block_a_rollback(versions, tmp_path, monkeypatch):
    (old, new), (old_answer, new_answer) = versions
    monkeypatch.setattr("tunery.serving.pool._SECONDS_BEFORE_ANOTHER_TRY", 0.05)
    shutil.copytree(old, tmp_path / "m/1")
    with Served(tmp_path, poll=0.03) as served, steady_traffic(served, "m") as answers:
        tries, load = [], served.pool._open
        served.pool._open = lambda place, *rest: tries.append(place.version) or load(place, *rest)
        shutil.copytree(new, tmp_path / ".copy", ignore=shutil.ignore_patterns("*.onnx"))
        (tmp_path / ".copy").rename(tmp_path / "m/3")
        shutil.copytree(new, tmp_path / "m/2")
        eventually(lambda: answers and answers[-1] == new_answer)
        shutil.rmtree(tmp_path / "m/2")
        eventually(lambda: answers[-1] == old_answer)
    assert tries.count(3) == 1


def test_a_disk_that_fails_for_a_while_changes_nothing(versions, monkeypatch, caplog):
    def failing(_):
        raise OSError(24, "Too many open files")

    with Served(f"m={versions[0][0]}", poll=0.01) as served, monkeypatch.context() as patch:
        patch.setattr(os, "scandir", failing)
        eventually(lambda: caplog.text.count("Too many open files") > 2)
        assert served.predict("m", ASKED) == versions[1][0]


def test_weights_that_are_written_over_do_not_change_a_loaded_model(made, tmp_path):
    shutil.copytree(made(TEXT), tmp_path / "m")
    with Served(tmp_path / "m") as served:
        before = served.predict("m", ASKED)
        shutil.copyfile(made(TEXT, seed=1) / "model.safetensors", tmp_path / "m/model.safetensors")
        assert served.predict("m", ASKED) == before


def test_the_least_recently_used_model_gives_way(versions, tmp_path):
    (folder, _), (answer, _) = versions
    for name in "abc":
        shutil.copytree(folder, tmp_path / name)
    budget = 3 * (folder / "model.onnx").stat().st_size
    with Served(tmp_path, memory=budget / 1e9) as served:
        for name in "abac":
            assert served.predict(name, ASKED) == answer
        assert [bool(served.model(name)) for name in "abc"] == [True, False, True]
        with steady_traffic(served, *"abc"):
            eventually(
                lambda: (
                    served.metric("tunery_models_memory_bytes") > budget
                    or served.metric("tunery_model_loads") > 5
                )
            )
            assert served.metric("tunery_models_memory_bytes") <= budget
    with pytest.raises(tunery.InputError, match="Raise --memory"), Served(folder, memory=1e-5):
        pass


def test_what_an_argument_stands_for(made, tmp_path):
    def found(argument):
        return [(place.name, place.version) for place in Source(str(argument)).scan()]

    for version in (1, 2):
        tunery.export(
            made(TEXT, "fp32"),
            out=tmp_path / "triton",
            format="triton",
            spec={"triton.name": "router", "triton.version": version},
        )
    shutil.copytree(made(TEXT), tmp_path / "my model=1")
    assert found(tmp_path / "my model=1") == [("my-model-1", 1)]
    assert (
        sorted(found(tmp_path / "triton"))
        == sorted(found(tmp_path / "triton/router"))
        == [("router", 1), ("router", 2)]
    )
    assert sorted(found(f"other={tmp_path / 'triton'}")) == [("other", 1), ("other", 2)]
    assert found("smollm2-135m") == [("smollm2-135m", 1)]
    with Served(tmp_path / "triton") as served:
        assert served.predict("router", ASKED) == roughly(tunery.predict(made(TEXT), text=ASKED).predictions)
    for argument, words in {
        tmp_path / "no/such": "no model folder",
        made(TEXT, "fp32") / "model.onnx": "Name its folder",
        f"a b={made(TEXT)}": "cannot name",
    }.items():
        with pytest.raises(tunery.InputError, match=words):
            found(argument)
    with (
        pytest.raises(tunery.InputError, match="both be called"),
        Served(f"m={made(TEXT)}", f"m={made(TEXT, 'fp32')}"),
    ):
        pass


def test_a_repository_in_a_bucket(versions, tmp_path, monkeypatch):
    (old, new), (old_answer, new_answer) = versions
    if not services.Minio.is_installed():
        skip_outside_ci("needs MinIO; run .ci/install-services")
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
        monkeypatch.delenv(name)
    with services.Minio() as minio:
        for name, value in (minio.variables | {"XDG_CACHE_HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        url, store = minio.new_bucket()

        def upload(folder, place):
            for file in sorted(folder.iterdir()):
                store.put(f"models/{place}/{file.name}", file)

        upload(old, "m/1")
        with Served(f"{url}/models", poll=0.1) as served, steady_traffic(served, "m") as answers:
            assert served.predict("m", ASKED) == old_answer
            upload(new, "m/2")
            eventually(lambda: answers and answers[-1] == new_answer)
