"""How the Workspace and its ConfigMap are found."""

import json
import os
from pathlib import Path

import pytest

import tunery
from tests.kaito.manifests import config_map, translated, workspace, write
from tunery import InputError
from tunery.storage.spec_files import read_spec_file

NAMING, RANK_3 = workspace(config="mine"), config_map(LoraConfig={"r": 3})


def inside(namespace, one):
    return one | {"metadata": one["metadata"] | {"namespace": namespace}}


def with_text(text):
    return RANK_3 | {"data": {"training_config.yaml": text}}


def test_the_objects_come_in_any_order_and_strangers_are_named(tmp_path):
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": "disk"}}
    settings, warnings, _ = translated(write(tmp_path / "bot.yaml", None, RANK_3, claim, NAMING, None))
    assert (settings["lora.rank"], "not used: PersistentVolumeClaim disk." in warnings) == (3, True)


def test_the_list_that_kubectl_prints_is_read(tmp_path):
    live = inside("team", NAMING) | {"status": {"conditions": [{"type": "JobStarted"}]}}
    live["metadata"]["managedFields"] = [{"fieldsV1": {"f:tuning": {".": {}}}}]
    items = [inside("other", config_map(LoraConfig={"r": 5})), live, inside("team", RANK_3)]
    listed = {"apiVersion": "v1", "kind": "List", "items": items}
    (tmp_path / "bot.json").write_text(json.dumps(listed), encoding="utf-16")
    for path in (tmp_path / "bot.json", write(tmp_path / "bot.yaml", listed)):
        assert translated(path)[0]["lora.rank"] == 3


def test_the_config_map_may_be_in_a_file_beside_it(tmp_path):
    path = write(tmp_path / "bot.yaml", NAMING)
    (tmp_path / "broken.yaml").write_text("{{ helm }}: [")
    write(tmp_path / "settings.yml", RANK_3)
    settings, warnings, _ = translated(path)
    assert (settings["lora.rank"], "settings.yml" in warnings) == (3, True)
    write(tmp_path / "old.yaml", config_map(LoraConfig={"r": 5}))
    with pytest.raises(InputError, match=r"different ConfigMaps called 'mine', in .*old.yaml"):
        translated(path)


def test_a_template_is_built_in_unless_the_file_has_its_own(tmp_path):
    assert (
        translated(write(tmp_path / "a.yaml", workspace(config="lora-params-template")))[0]["lora.rank"] == 8
    )
    own = inside("kaito", config_map("lora-params-template", LoraConfig={"r": 3}))
    assert translated(write(tmp_path / "b.yaml", inside("team", workspace()), own))[0]["lora.rank"] == 3


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([NAMING], "tuning.config names the ConfigMap 'mine'.*kubectl get configmap mine"),
        ([inside("a", NAMING), inside("b", RANK_3)], "with that namespace"),
        ([workspace(), RANK_3], "Add 'config: mine'"),
        ([RANK_3], "holds ConfigMap mine, and no KAITO Workspace"),
        ([workspace(), workspace()], "several Workspaces"),
        ([workspace() | {"tuning": None, "inference": {}}], "'inference' .*tunery serve"),
        ([workspace() | {"inference": {"preset": {}}}], "inference cannot go with tuning"),
        ([{"kind": "Workspace", "spec": {"tuning": {}}}], "not under 'spec'"),
        ([workspace() | {"apiVersion": "kaito.sh/v2"}], "apiVersion should be"),
        ([workspace() | {"tuning": ["lora"]}], "tuning should hold settings"),
        ([workspace(method="full")], "tuning.method should be lora or qlora"),
        ([workspace(confg="mine")], "tuning.confg .*Did you mean 'config'"),
        ([workspace(), {"seed": 1}], "no 'kind'.*--set"),
        ([NAMING, RANK_3 | {"data": {}}], "data has no 'training_config.yaml'"),
        ([NAMING, with_text({"training_config": {}})], "training_config.yaml cannot be that. Make it a text"),
        ([NAMING, with_text("LoraConfig: {r: 2}")], "the one key 'training_config'"),
        ([NAMING, with_text("training_config:\n  a: [\n")], "ConfigMap mine, training_config.yaml, line 3"),
        ([NAMING, config_map(LoraConfig=8)], "LoraConfig should hold settings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, objects, words):
    with pytest.raises(InputError, match=f"bot.yaml.*{words}"):
        translated(write(tmp_path / "bot.yaml", *objects))


def test_a_pipe_is_read_once_and_must_not_be_empty():
    def through_a_pipe(text):
        reading, writing = os.pipe()
        with os.fdopen(writing, "w") as pipe:
            pipe.write(text)
        with os.fdopen(reading):
            return translated(Path(f"/dev/fd/{reading}"))

    assert through_a_pipe(json.dumps(workspace()))[0]["method"] == "lora"
    with pytest.raises(InputError, match="Nothing came through"):  # as when kubectl fails
        through_a_pipe("")


def test_nothing_else_reads_a_workspace(tmp_path):
    path = write(tmp_path / "bot.yaml", workspace())
    with pytest.raises(InputError, match="Only train and plan"):
        tunery.inspect(["text"], spec=path)
    assert read_spec_file(path, "cluster file") == workspace()
    with pytest.raises(InputError, match="several YAML documents"):
        read_spec_file(write(path, {"seed": 1}, {"seed": 2}))
