import sys
from importlib.machinery import PathFinder

import pytest

import tunery
from tests.toy_data import TEXT
from tunery.specs import parsing
from tunery.specs.train import TrainSpec
from tunery.tracking import trackers


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mlflow", "file:///tmp/runs"),
        ("mlflow", "sqlite:///runs.db"),
        ("mlflow", "./mlruns"),
        ("mlflow", "databricks"),
        ("mlflow", "https://me:word@mlflow.example"),
        ("mlflow", "https://mlflow.example\\@other.example"),
        ("mlflow", "https://mlflow.example/?token=word"),
        ("mlflow", "https://mlflow.example\n"),
        ("mlflow", "http://"),
        ("wandb", "team/project/run"),
        ("wandb", "team/"),
        ("wandb", "https://wandb.example/team"),
    ],
)
def test_refuses(key, value):
    with pytest.raises(tunery.InputError, match=f"tracking.{key} cannot be"):
        parsing.build(TrainSpec, {f"tracking.{key}": value})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mlflow", "https://mlflow.example"),
        ("mlflow", "http://[::1]:5000/team-a/mlflow/"),
        ("wandb", "support tickets"),
        ("wandb", "my-team/tickets"),
    ],
)
def test_accepts(key, value):
    assert parsing.given(parsing.build(TrainSpec, {f"tracking.{key}": value})) == {f"tracking.{key}": value}


def test_a_missing_client_is_named_before_the_data_is_read(monkeypatch, tmp_path):
    (tmp_path / "wandb").mkdir()
    monkeypatch.setattr(trackers, "find_spec", lambda name: PathFinder.find_spec(name, [str(tmp_path)]))
    spec = {"tracking.wandb": "tickets", "tracking.tensorboard": True}
    with pytest.raises(tunery.InputError, match=r'pip install "\.\[tensorboard,wandb\]"'):
        tunery.train(tmp_path / "absent.csv", out=tmp_path / "model", spec=spec)


def test_a_setting_without_its_tracker_is_reported(train):
    spec = {"tracking.experiment": "tickets", "tracking.name": "first"}
    warnings = " ".join(train(TEXT, spec).result.warnings)
    assert all(f"{key} has no effect" in warnings for key in spec)


def test_a_sender_that_cannot_start_costs_a_warning(train, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    result = train(TEXT, {"tracking.tensorboard": True}).result
    assert result.steps == 4
    assert any("TensorBoard" in warning and "could not start" in warning for warning in result.warnings)
