import threading

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

import tunery
from tests import toy_data
from tests.runs import largest_difference, prepared
from tests.vision.conftest import SIZE
from tests.vision.shapes import BOXES, CLASSES, COLOURS, EVERY_FAMILY, MASKS, TASKS, USUAL_FAMILY, records
from tunery.actions.inference import get_ready, read_for_model
from tunery.actions.train.depth import best_depth
from tunery.data.images.pictures import bytes_of, pixels_of
from tunery.data.writing import write_records
from tunery.engine import feature_store
from tunery.engine.images import examples as image_examples
from tunery.engine.images import path as image_path
from tunery.engine.images.stages import stages_of
from tunery.engine.source import open_source
from tunery.presets.catalogue import presets
from tunery.presets.image_models import backbone_of
from tunery.specs.context import Context
from tunery.specs.inference import EvaluateSpec
from tunery.storage.screening import screen
from tunery.tasks.assembly import Task
from tunery.tasks.vision.features import features_of

pytestmark = pytest.mark.usefixtures("undrawn")
NEEDS_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
EXACT = SIZE | {
    "train.optimizer": "sgd",
    "train.fit_head_first": False,
    "train.dropout": 0,
    "eval.holdout": 0,
}


@pytest.fixture
def run(train, base, data):
    def run(task, spec=None, family=None, **others):
        return train(task, EXACT | (spec or {}), data(task, 12), base(family or USUAL_FAMILY[task]), **others)

    return run


@pytest.mark.parametrize(
    ("task", "metric", "least"),
    [(CLASSES, "accuracy", 0.85), (BOXES, "map_50", 0.08), (MASKS, "mean_iou", 0.6)],
)
def test_each_task_learns_and_scores_the_same_when_loaded_again(task, metric, least, tuned, data):
    result = tuned(task)
    assert result.fast_path
    assert result.metrics[metric] > max(least, result.metrics_before[metric])
    assert tunery.evaluate(result.model, data(task, 9, 1)).metrics == pytest.approx(result.metrics, abs=1e-3)


@pytest.mark.parametrize(("task", "family"), EVERY_FAMILY)
def test_plain_transformers_gives_the_same_outputs_from_the_folder(task, family, tuned, data):
    folder = tuned(task, family).model
    spec, read = read_for_model(EvaluateSpec(model=folder), data(task, 9, 1), Context(), labelled=True)
    ready = get_ready(spec, read, Context(), labelled=True)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    model = getattr(transformers, f"AutoModelFor{Task(task).kind}").from_pretrained(folder)
    with torch.no_grad():
        output = model(**processor(Image.fromarray(pixels_of(read.records[0]["image"])), return_tensors="pt"))
    expected = torch.cat([output.logits, output.pred_boxes], -1)[0] if task == BOXES else output.logits
    if task == MASKS:
        expected = torch.nn.functional.adaptive_avg_pool2d(expected, 16)[0].flatten(1).T
    np.testing.assert_allclose(ready.runner.outputs(ready.encoded)[0], expected, atol=1e-3)
    assert set(model.config.id2label.values()) == {*COLOURS, *["ground"] * (task == MASKS)}


@pytest.mark.parametrize(("task", "family"), [*EVERY_FAMILY[1:5], EVERY_FAMILY[-2]])
def test_frozen_features_and_split_steps_change_nothing(task, family, run):
    frozen = {"train.freeze_layers": 2, "image.mirror": True, "train.max_steps": 5}
    plain = run(task, frozen | {"train.fast_path": False}, family)
    fast = run(task, frozen | {"train.micro_batch_tokens": 48}, family)
    assert (plain.result.fast_path, fast.result.fast_path) == (False, True)
    assert (max(plain.of("step", "parts")), max(fast.of("step", "parts"))) == (1, 3)
    assert fast.of("step", "loss") == pytest.approx(plain.of("step", "loss"), rel=1e-4)
    assert fast.of("step", "gradient_norm") == pytest.approx(plain.of("step", "gradient_norm"), rel=1e-3)
    assert largest_difference(plain.weights, fast.weights) < 1e-5


@pytest.mark.parametrize("room", [1 << 30, 0])
def test_the_frozen_stages_see_each_image_once_if_there_is_room(room, run, monkeypatch):
    seen, compute = [], image_path.FrozenPath._features
    monkeypatch.setattr(feature_store, "MOST_FEATURE_BYTES", room)
    monkeypatch.setattr(
        image_path.FrozenPath, "_features", lambda *call: seen.extend(call[1]) or compute(*call)
    )
    run(CLASSES, {"train.max_steps": 6})
    assert len(seen) == (12 if room else 2 + 3 * 12)


def test_a_fast_path_that_differs_is_not_used(run, monkeypatch):
    monkeypatch.setattr(image_path, "_given", lambda output, *_, **__: output + 1)
    result = run(CLASSES).result
    assert not result.fast_path
    assert any("differs from the plain model" in warning for warning in result.warnings)


@pytest.mark.parametrize("task", TASKS)
def test_an_augmented_run_resumes_to_the_same_weights(task, run, tmp_path):
    spec = {"augment.transforms": "flip,rotation,colour", "train.checkpoint_every": 1}

    def crash(event):
        if event.kind == "step" and event.step == 3:
            raise KeyError

    with pytest.raises(KeyError):
        run(task, spec, out=tmp_path / "resumed", callbacks=[crash])
    resumed, unbroken = run(task, spec, out=tmp_path / "resumed"), run(task, spec)
    assert resumed.of("step", "step") == [3, 4]
    assert largest_difference(resumed.weights, unbroken.weights) < 1e-6
    assert unbroken.of("step", "loss") != run(task, {"image.mirror": False}).of("step", "loss")


def test_two_processes_learn_what_one_does(run):
    one, two = run(MASKS), run(MASKS, {"train.processes": 2})
    assert (two.result.processes, two.result.fast_path) == (2, True)
    assert largest_difference(one.weights, two.weights) < 1e-5


def test_images_are_decoded_once_and_on_other_threads(run, monkeypatch):
    threads = []
    monkeypatch.setattr(
        image_examples,
        "pixels_of",
        lambda *call: threads.append(threading.current_thread()) or pixels_of(*call),
    )
    run(CLASSES, {"train.freeze_layers": 0, "train.max_steps": 6})
    assert len(threads) == 12
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("task", [BOXES, MASKS])
@pytest.mark.parametrize("view", [image_examples.PLAIN, image_examples.MIRRORED])
def test_boxes_and_masks_follow_the_scaled_and_mirrored_image(task, view, base, data):
    objective, codec, encoded = prepared(
        str(base(USUAL_FAMILY[task])), data(task), {"image.width": 96, "image.height": 128}
    )
    for scene in objective.scenes.of([image_examples.replace(one, view=view) for one in encoded.examples]):
        is_painted = np.ptp(scene.pixels, axis=2) > 110
        if task == BOXES:
            rows, columns = np.nonzero(is_painted)
            assert scene.boxes[0] == pytest.approx(
                [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1
            )
        else:
            is_coloured = (scene.classes >= 0) & (scene.classes != codec.label_id("ground"))
            assert (is_coloured == is_painted).mean() > 0.98


def test_a_detectors_loss_is_transformers_own_for_each_image(base, data):
    objective, codec, encoded = prepared(str(base("detr")), data(BOXES), SIZE)
    expected = 0
    for record, example in zip(encoded.records[:3], encoded.examples, strict=False):
        ((left, top, right, bottom),), picture = [one["box"] for one in record["objects"]], record["image"]
        box = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]) / (
            [picture["width"], picture["height"]] * 2
        )
        truth = {
            "boxes": torch.tensor(box[None]).float(),
            "class_labels": torch.tensor([codec.label_id(record["objects"][0]["label"])]),
        }
        expected += objective.network(objective.pixels([example]), labels=[truth]).loss.item()
    assert objective.loss(
        objective.logits(encoded.examples[:3]), encoded.examples[:3]
    ).item() == pytest.approx(expected, rel=1e-4)


def test_images_without_objects_or_labelled_pixels_train(train, base, tmp_path):
    rows = records(BOXES, 8)
    write_records(path := tmp_path / "few.jsonl", [rows[0], *(row | {"objects": []} for row in rows[1:])])
    run = train(BOXES, EXACT | {"train.batch_size": 2}, path, base("detr"))
    assert run.result.train_examples == 8
    assert np.isfinite(run.of("step", "loss")).all()


def test_a_tuned_model_keeps_its_size_and_labels_and_gains_others(tuned, train, tmp_path):
    rows = [row | {"label": row["label"].replace("red", "rot")} for row in records(CLASSES, 12, seed=4)]
    write_records(path := tmp_path / "more.jsonl", rows)
    result = train(CLASSES, {"eval.holdout": 0}, path, tuned(CLASSES).model).result
    assert (result.spec["image"]["width"], result.spec["image"]["height"]) == (64, 64)
    assert open_source(result.model).info.labels == ["blue", "green", "red", "rot"]


def test_the_size_follows_the_images_shape(base, data):
    def size(task, **asked):
        chosen = tunery.plan(data(task), base(USUAL_FAMILY[task]), spec={"image": asked}).spec["image"]
        return chosen["width"], chosen["height"]

    assert size(CLASSES) == (192, 128)
    assert size(MASKS, height=64)[0] in (88, 96)
    assert size(BOXES, width=640) in ((640, 448), (640, 480))


@pytest.mark.parametrize(
    ("task", "family", "spec", "message"),
    [
        (CLASSES, "resnet", {"image.width": 100}, "takes a multiple of 32. Set it to 96"),
        (CLASSES, "vit", {"image.width": 128}, "takes only 64"),
        (CLASSES, "resnet", {"image.layers": 2}, "for a classifying transformer"),
        (CLASSES, "resnet", {"method": "lora"}, "has no lora"),
        (CLASSES, "resnet", {"train.freeze_layers": 5}, "has 4 layers"),
        (CLASSES, "resnet", {"train.processes": 2, "parallel.shards": 2}, "an image model stays whole"),
        (CLASSES, "detr", {}, "needs one of resnet, vit, dinov2"),
        (BOXES, "resnet", {}, "such as the preset detr"),
        (BOXES, "detr", {"train.loss.class_weights": "balanced"}, "keeps each model's own loss"),
    ],
)
def test_what_cannot_work_is_refused_by_the_plan(task, family, spec, message, base, data):
    with pytest.raises(tunery.InputError, match=message):
        tunery.plan(data(task), base(family), spec=spec)


def test_models_for_text_and_for_images_refuse_each_others_data(base, data, tiny_model, tuned):
    with pytest.raises(tunery.InputError, match="is a model for images"):
        tunery.plan(toy_data.records(toy_data.TEXT), base("vit"))
    with pytest.raises(tunery.InputError, match="is a bert model"):
        tunery.plan(data(CLASSES), tiny_model("bert"))
    with pytest.raises(tunery.InputError, match="image"):
        tunery.predict(tuned(CLASSES).model, text="a red box")


@pytest.mark.parametrize(
    "name", [name for name, preset in presets().items() if set(preset.tasks or ()) & {*TASKS}]
)
def test_a_presets_figures_are_those_of_the_real_model(name):
    preset = presets()[name]
    sizes = {key: value for key, value in preset.config.items() if key != "backbone"}
    sizes |= {"backbone_config": {**backbone_of(preset.config), "out_indices": [4]}} if name == "detr" else {}
    sizes |= {"num_attention_heads": 6} if "hidden_size" in sizes else {}
    maker = getattr(transformers, f"AutoModelFor{Task(preset.tasks[0]).kind}")
    side = {CLASSES: 224, BOXES: 544, MASKS: 512}[preset.tasks[0]]
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = maker.from_config(transformers.AutoConfig.for_model(**sizes), attn_implementation="eager")
        with pytest.MonkeyPatch.context() as patch:  # A mask's values cannot be read on this device.
            patch.setattr(
                f"{type(model).__module__}.create_bidirectional_mask", lambda **_: None, raising=False
            )
            model.eval()(pixel_values=torch.zeros(1, 3, side, side))
    figures = preset.architecture
    products = sum(stage.products + stage.pairs * side**2 for stage in figures.stages) * side**2
    assert figures.parameters == pytest.approx(model.num_parameters(), rel=0.02)
    assert 2 * products == pytest.approx(counter.get_total_flops(), rel=0.1)
    assert figures.layers == len(stages_of(model)) - 1


def test_a_search_trains_on_images(base, data, tmp_path):
    spec = SIZE | {"train.max_steps": 2, "device": "cpu"}
    result = tunery.automl(
        data(CLASSES), base("dinov2"), out=tmp_path / "out", eval=data(CLASSES, 9, 1), trials=2, spec=spec
    )
    assert len({trial.spec["train"]["learning_rate"] for trial in result.trials}) == 2
    assert tunery.evaluate(result.model, data(CLASSES, 9, 2)).metrics["accuracy"] > 0.5


def test_frozen_features_bring_a_class_together(base):
    rows = records(CLASSES, 18)
    features = features_of(str(base("dinov2")), [row["image"] for row in rows])
    distances = np.linalg.norm(features[:, None] - features, axis=2) + 1e9 * np.eye(18)
    assert [rows[nearest]["label"] for nearest in distances.argmin(1)] == [row["label"] for row in rows]


@pytest.mark.hub
def test_the_published_detector_runs_without_timm_and_with_its_own_weights(hub):
    source = open_source("detr")
    model = Task(BOXES).load(source, torch.float32, trainable=False)
    stored = load_file(hf_hub_download(source.base, "model.safetensors", revision=source.revision))
    block = stages_of(model.network)[3].layers[4].layer
    assert model.untrained == []
    assert torch.equal(
        block[1].convolution.weight, stored["model.backbone.conv_encoder.model.layer3.4.conv2.weight"]
    )
    assert torch.equal(
        block[2].normalization.running_var,
        stored["model.backbone.conv_encoder.model.layer3.4.bn3.running_var"],
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)])
def test_sixteen_bits_give_about_the_same_loss(task, device, run):
    exact, rounded = (
        run(task, {"train.precision": one, "device": device, "train.max_steps": 2})
        for one in ("fp32", "bf16")
    )
    assert rounded.of("step", "loss") != exact.of("step", "loss")
    assert rounded.of("step", "loss") == pytest.approx(exact.of("step", "loss"), rel=0.1)


def test_a_server_takes_no_backbone_from_elsewhere(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "detr", "backbone": "../other"}')
    with pytest.raises(tunery.InputError, match="sets 'backbone'"):
        screen("theirs", lambda name: tmp_path / name if name == "config.json" else None)


def test_mirroring_goes_with_augmenting_and_is_not_turned_on_again(run, data):
    mirrored, unmirrored = (
        run(BOXES, {"augment.transforms": "blur", "image.mirror": one}) for one in (None, False)
    )
    assert mirrored.of("step", "loss") != unmirrored.of("step", "loss")
    assert [
        tunery.plan(data(BOXES), one.folder).spec["image"]["mirror"] for one in (mirrored, unmirrored)
    ] == [True, False]


def test_settings_for_text_are_named_as_idle(base, data):
    warnings = tunery.plan(
        data(CLASSES), base("resnet"), spec={"train.max_length": 32, "train.dropout": 0.5}
    ).warnings
    assert [warning.split()[0] for warning in warnings if "no effect" in warning] == [
        "train.max_length",
        "train.dropout",
    ]


def test_the_plan_counts_the_disk_that_the_features_take(base, data):
    fast, plain = (
        tunery.plan(data(MASKS), base("dinov2"), spec=SIZE | {"train.fast_path": one, "eval.holdout": 0})
        for one in (True, False)
    )
    assert (
        fast.disk_bytes - plain.disk_bytes == 24 * 2 * 4 * 64 * 32 * 4
    )  # images, views, levels, patches, width, bytes


def test_a_models_names_for_numbers_leave_named_masks_alone(train, base, data, tmp_path):
    for row in records(MASKS, 6):
        for kind, key in (("images", "image"), ("masks", "mask")):
            (folder := tmp_path / "unnamed" / kind).mkdir(parents=True, exist_ok=True)
            (folder / row["image"]["name"]).write_bytes(bytes_of(row[key]))
    model = train(
        MASKS, EXACT | {"data.classes": {"0": "sky", "1": "box"}}, tmp_path / "unnamed", base("dinov2")
    ).folder
    naming = {"data.classes": {"0": "sky", "1": "box"}}
    tunery.convert(tmp_path / "unnamed", out=tmp_path / "named", spec=naming)
    unnamed, named = (tunery.evaluate(model, tmp_path / name) for name in ("unnamed", "named"))
    assert named.classes == unnamed.classes
    assert not [warning for warning in named.warnings if "data.classes" in warning]


@pytest.mark.parametrize(
    ("noise", "depth"), [({6: 3, 8: 1, 12: 3}, 8), ({6: 3, 8: 3, 12: 1}, 12), ({6: 0.99, 12: 1}, 12)]
)
def test_a_model_ends_early_only_where_that_is_clearly_better(noise, depth):
    draws, classes = np.random.default_rng(0), np.arange(120) % 4
    centres, scatter = draws.normal(size=(4, 200))[classes], 4 * draws.normal(size=(120, 200))
    assert best_depth({layers: centres + size * scatter for layers, size in noise.items()}, classes) == depth


@pytest.mark.parametrize("family", ["vit", "dinov2"])
def test_a_model_that_ends_early_is_saved_so_and_gives_the_features_that_chose_it(
    family, train, base, data, monkeypatch
):
    tried = {}
    monkeypatch.setattr(
        "tunery.actions.train.depth.best_depth", lambda features, _: tried.update(features) or 2
    )
    still = SIZE | {"eval.holdout": 0, "train.max_steps": 1, "train.learning_rate": 1e-12}
    run = train(CLASSES, still, data(CLASSES, 102), base(family))
    assert (list(tried), run.result.spec["image"]["layers"], run.result.spec["train"]["freeze_layers"]) == (
        [2, 3, 4],
        2,
        1,
    )
    pictures = [row["image"] for row in records(CLASSES, 102)[:5]]
    np.testing.assert_allclose(features_of(str(run.folder), pictures), tried[2][:5], atol=1e-4)
    assert len(stages_of(transformers.AutoModelForImageClassification.from_pretrained(run.folder))) == 3
    assert (
        largest_difference(
            train(CLASSES, run.result.spec, data(CLASSES, 102), base(family)).weights, run.weights
        )
        == 0
    )
