import json
import shutil

import pytest

import tunery
from tests.toy_data import CHAT, TEXT, TOKENS, records
from tunery.storage.run_folder import RunFolder
from tunery.tasks.chat.templates import CHATML


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fail(event):
    if event.kind == "step" and event.step == 3:
        raise ZeroDivisionError


def test_the_folder_describes_its_run(train, tiny_model):
    run = train()
    info = json.loads((run.folder / "tunery.json").read_text())
    assert (info["format_version"], info["task"], info["parent"]) == (1, TEXT, tiny_model("bert"))
    assert (info["spec"], info["metrics"]) == (run.result.spec, run.result.metrics)
    assert len(info["held_out"]) == run.result.eval_examples
    assert {path.name for path in run.folder.iterdir()} == {
        *("README.md", "checkpoints", "config.json", "events.jsonl", "model.safetensors"),
        *("tokenizer.json", "tokenizer_config.json", "trained_rows.npy", "tunery.json"),
        *("report.html", "report.json"),
    }


def test_repeating_a_finished_run_changes_nothing(train):
    first = train()
    before = contents(first.folder)
    again = train(out=first.folder)
    assert (again.result.metrics, again.of("step", "step")) == (first.result.metrics, [])
    assert contents(first.folder) == before
    assert train(out=first.folder, overwrite=True).of("step", "step") == [1, 2, 3, 4]


@pytest.mark.parametrize("finished", [True, False])
def test_another_run_needs_overwrite(train, tiny_model, tmp_path, finished):
    out = tmp_path / "out"
    if finished:
        train(out=out)
    else:
        with pytest.raises(ZeroDivisionError):
            train(out=out, callbacks=[fail])
    before = contents(out)
    for other in ({"spec": {"seed": 1}}, {"data": records(TEXT, seed=1)}, {"model": tiny_model("roberta")}):
        with pytest.raises(tunery.InputError, match=r"holds another run.*--overwrite"):
            train(out=out, **other)
    assert contents(out) == before


def test_overwrite_replaces_the_whole_model_and_nothing_else(train):
    out = train().folder
    (out / "notes.txt").write_text("mine")
    train(CHAT, out=out, overwrite=True)
    assert not (out / "config.json").exists()
    assert not (out / "checkpoints/step-0").exists()
    assert (out / "notes.txt").read_text() == "mine"
    assert tunery.evaluate(out, records(CHAT)).task == CHAT


def test_the_old_model_survives_an_overwrite_that_fails(train):
    first = train()
    with pytest.raises(tunery.InputError):
        train(TOKENS, {"train.max_length": 9999}, out=first.folder, overwrite=True)
    with pytest.raises(ZeroDivisionError):
        train(TOKENS, out=first.folder, overwrite=True, callbacks=[fail])
    assert tunery.evaluate(first.folder, records(TEXT)).metrics == pytest.approx(
        first.result.metrics, rel=1e-4
    )


def test_a_folder_of_other_files_is_refused_and_a_refused_run_leaves_no_folder(train, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(tunery.InputError, match=r"not empty: it holds README\.md"):
        train(out=tmp_path)
    with pytest.raises(tunery.InputError, match="it is a file"):
        train(out=tmp_path / "README.md", overwrite=True)
    with pytest.raises(tunery.InputError, match="no metric 'acuracy'"):
        train(TEXT, {"train.best_metric": "acuracy"}, out=tmp_path / "new/deep")
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]


def test_a_model_is_never_trained_into_its_own_folder(train):
    folder = train().folder
    for model in (folder, folder / "checkpoints/step-4"):
        with pytest.raises(tunery.InputError, match="would replace the model that it starts from"):
            train(model=model, out=folder, overwrite=True)


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with (
        RunFolder(tmp_path / "out").locked(),
        pytest.raises(tunery.InputError, match="Another run is writing"),
    ):
        train(out=tmp_path / "out", overwrite=True)


def test_a_folder_can_be_moved_and_a_later_format_is_refused_plainly(train, tmp_path):
    run = train()
    moved = shutil.move(run.folder, tmp_path / "a model ü")
    info = json.loads((moved / "tunery.json").read_text())
    (moved / "tunery.json").write_text(json.dumps(info | {"novelty": 1}))
    assert tunery.evaluate(moved, records(TEXT)).metrics == pytest.approx(run.result.metrics, rel=1e-4)
    (moved / "tunery.json").write_text(json.dumps(info | {"format_version": 2}))
    with pytest.raises(tunery.InputError, match=r"format version 2\. Upgrade"):
        tunery.evaluate(moved, records(TEXT))


@pytest.mark.parametrize("name", ["tunery.json", "config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_model_is_an_input_error(train, name):
    folder = train().folder
    (folder / name).write_bytes((folder / name).read_bytes()[:50])
    with pytest.raises(tunery.InputError, match="Restore"):
        tunery.predict(folder, text="cat")


def test_an_adapter_and_its_base_cannot_be_parted_silently(train):
    base = train(CHAT, {"method": "full"}).folder
    adapter = train(CHAT, model=base).folder
    with pytest.raises(tunery.InputError, match="would replace the model that it starts from"):
        train(CHAT, model=adapter, out=base, overwrite=True)
    assert tunery.evaluate(adapter, records(CHAT)).metrics["loss"] > 0
    train(CHAT, {"method": "full", "seed": 1}, out=base, overwrite=True)
    with pytest.raises(tunery.InputError, match="since been replaced"):
        tunery.evaluate(adapter, records(CHAT))


def test_overwrite_sets_the_users_own_files_aside(train, tmp_path):
    out = tmp_path / "project"
    (out / "checkpoints/step-500").mkdir(parents=True)
    for name in ("README.md", "config.json", "events.jsonl", "checkpoints/step-500/mine.pt"):
        (out / name).write_text(name)
    before = contents(out)
    result = train(out=out, overwrite=True).result
    (aside,) = out.glob("replaced-*")
    assert contents(aside) == before
    assert any(str(aside) in warning for warning in result.warnings)


def test_an_edited_template_file_makes_another_run(train, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(CHATML)
    out = train(CHAT, {"chat.template": str(template)}).folder
    template.write_text("Hello " + CHATML)
    with pytest.raises(tunery.InputError, match="holds another run"):
        train(CHAT, {"chat.template": str(template)}, out=out)
