import base64
import io
import json
import struct
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

import tunery
from tests import services
from tests.service.conftest import installed
from tests.serving.running import Served, roughly
from tests.vision.shapes import BOXES, CLASSES, MASKS, TASKS, records
from tunery.data.images.pictures import as_url, bytes_of, pixels_of


@pytest.fixture(scope="module")
def served(tuned, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for task in TASKS:
        (root / task).symlink_to(tuned(task).model)
    tunery.export(tuned(BOXES).model, out=root / "onnx", format="onnx")
    with Served(*(root / name for name in (*TASKS, "onnx"))) as running:
        yield running


def image_tensor(contents):
    tensor = triton.InferInput("image", [len(contents), 1], "BYTES")
    return tensor.set_data_from_numpy(np.array([[one] for one in contents], dtype=object))


@pytest.mark.parametrize("task", TASKS)
def test_a_served_answer_is_the_predicted_one(task, served, tuned, data):
    pictures = [row["image"] for row in records(task, 9, 1)]
    expected = tunery.predict(tuned(task).model, data(task, 9, 1)).predictions
    assert all(one.pop("image") for one in expected)
    inputs = [
        {"image": as_url(pictures[0])},
        pictures[1]["base64"],
        *({"image": one["base64"]} for one in pictures[2:]),
    ]
    assert served.predict(task, *inputs) == roughly(expected)
    answer = served.triton.infer(task, [image_tensor([bytes_of(one) for one in pictures])])
    field = {CLASSES: "label", BOXES: "objects", MASKS: "mask"}[task]
    cells = [cell.decode() for cell in answer.as_numpy(field).ravel()]
    assert (list(map(json.loads, cells)) if task == BOXES else cells) == roughly(
        [one[field] for one in expected]
    )


def test_an_export_is_served_too(served):
    image = as_url(records(BOXES, 1, 1)[0]["image"])
    ours, theirs = (served.predict(name, image)[0]["objects"] for name in ("onnx", BOXES))
    assert [one["box"] for one in ours] == [pytest.approx(one["box"], abs=0.02) for one in theirs]


def test_a_photo_of_megabytes_is_taken(served):
    noise = np.random.default_rng(0).integers(0, 40, (900, 1200, 3), np.uint8)
    large = (
        np.asarray(Image.fromarray(pixels_of(records(CLASSES, 1)[0]["image"])).resize((1200, 900))) // 8 * 7
    )
    Image.fromarray(large + noise).save(content := io.BytesIO(), "BMP")
    assert served.triton.infer(CLASSES, [image_tensor([content.getvalue()])]).as_numpy("label") == [[b"blue"]]


def test_a_bad_image_is_refused_by_its_place(served, tmp_path):
    whole = bytes_of(records(CLASSES, 1)[0]["image"])
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + whole[24:29]
    bomb = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    (tmp_path / "photo.png").write_bytes(whole)
    for given, why in [
        (base64.b64encode(whole[: len(whole) // 2]).decode(), "Input 2"),
        (base64.b64encode(bomb).decode(), "pixels"),
        (str(tmp_path / "photo.png"), "Input 2"),
        ({"text": "red"}, "there is no 'image'"),
    ]:
        answer = served.post(CLASSES, base64.b64encode(whole).decode(), given)
        assert (answer.status_code, why in answer.text) == (400, True), answer.text


def test_real_triton_takes_an_images_bytes(tuned, data, tmp_path):
    kind, rows = installed(services.Triton), records(CLASSES, 9, 1)
    tunery.export(tuned(CLASSES).model, out=tmp_path, format="triton", spec={"triton.backend": "python"})
    with kind(tmp_path) as server, triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        scores = client.infer("model", [image_tensor([bytes_of(row["image"]) for row in rows])]).as_numpy(
            "score"
        )
        with pytest.raises(InferenceServerException, match="not an image"):
            client.infer("model", [image_tensor([b"\xff\x00"])])
    expected = tunery.predict(tuned(CLASSES).model, data(CLASSES, 9, 1)).predictions
    assert scores.ravel() == pytest.approx([one["score"] for one in expected], abs=1e-4)


def test_each_input_of_a_detector_may_have_its_own_least_score(served):
    image = as_url(records(BOXES, 1, 1)[0]["image"])
    every, none = served.predict(BOXES, {"image": image, "min_score": 0}, {"image": image, "min_score": "1"})
    assert (len(every["objects"]), none["objects"]) == (18, [])
    assert "from 0 to 1" in served.post(BOXES, {"image": image, "min_score": 50}).text
