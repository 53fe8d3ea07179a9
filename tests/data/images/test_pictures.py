"""An image is read as a viewer shows it, within limits."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from tests.data.images.samples import claiming, lay, photo, read, saved, scene, stripes, told
from tunery.data import limits
from tunery.data.images.masks import IGNORED, classes_of, mask_of
from tunery.data.images.pictures import as_url, bytes_of, picture_in_request, picture_of, pixels_of
from tunery.data.rows import BadRow
from tunery.specs.errors import InputError


def seen(content, size=None):
    return pixels_of(picture_of(content, "x"), size).astype(int)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(format, orientation):
    content = saved(scene(1), format, orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    picture = picture_of(content, "x")
    assert (picture["width"], picture["height"]) == ((30, 40) if orientation > 4 else (40, 30))
    assert np.array_equal(pixels_of(picture), upright)
    assert np.abs(seen(content, (24, 18)) - upright.resize((24, 18))).mean() < 1


def grey(image):
    return np.asarray(image.convert("L"))


@pytest.mark.parametrize(
    ("content", "looks", "tolerance"),
    [
        (saved(scene(1).convert("CMYK"), "JPEG", quality=98), scene(1), 2),
        (saved(scene(1).convert("CMYK"), "TIFF"), scene(1), 0),
        (saved(scene(1).convert("CMYK"), "JPEG", quality=98, icc_profile=b"broken"), scene(1), 2),
        (saved(grey(scene(1))), scene(1).convert("L"), 0),
        (saved(scene(1).quantize(64)), scene(1).quantize(64), 0),
        (saved(scene(1).quantize(64), "GIF"), scene(1).quantize(64), 0),
        (saved(scene(1).convert("1")), scene(1).convert("1"), 0),
        (saved(scene(1).convert("RGBA")), scene(1), 0),
        (saved(scene(1), "BMP"), scene(1), 0),
        *(
            (saved(grey(scene(1)) * np.uint16(257), f), scene(1).convert("L"), 0)
            for f in ("PNG", "TIFF", "PPM")
        ),
        (saved(grey(scene(1)) / np.float32(255), "TIFF"), scene(1).convert("L"), 0),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_every_kind_of_pixel_is_shown_as_a_viewer_does(content, looks, tolerance):
    assert np.abs(seen(content) - looks.convert("RGB")).mean() <= tolerance


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white_whatever_lies_under_it(mode):
    image = Image.new("RGBA", (4, 4), (0, 0, 0, 0))
    image.putpixel((0, 0), (0, 0, 0, 255))
    pixels = seen(saved(image.convert(mode)))
    assert (pixels[0, 0].tolist(), pixels[3, 3].tolist()) == ([0, 0, 0], [255, 255, 255])


def test_a_large_jpeg_is_scaled_as_if_it_had_been_decoded_whole():
    content = photo(1, (1001, 777), quality=95)
    assert np.abs(seen(content, (32, 24)) - Image.open(io.BytesIO(content)).resize((32, 24))).max() <= 4


def test_the_same_bytes_give_the_same_pixels_from_anywhere_on_any_thread(tmp_path):
    files = {f"{label}/{n}.jpg": photo(n, (300, 200)) for n, label in enumerate("abababab")}
    wanted = [seen(files[name], (20, 20)) for name in sorted(files)] * 5
    for name in ("set", "set.zip", "set.tar"):
        pictures = [record["image"] for record in read(lay(tmp_path / name, files)).records]
        with ThreadPoolExecutor(4) as pool:
            assert np.array_equal(list(pool.map(lambda one: pixels_of(one, (20, 20)), pictures * 5)), wanted)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(11_000, 11_000), (60_000, 60_000), (2**31 - 1, 1)])
def test_an_absurd_pixel_count_is_refused_before_decoding(size, monkeypatch):
    content = claiming(*size)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    with pytest.raises(BadRow, match="more than 120,000,000 pixels"):
        picture_in_request(content, "x")


def test_broken_images_are_named_and_the_rest_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 5000)
    broken = {
        "a/cut.jpg": (photo(3)[:-60], "damaged or cut short"),
        "a/cut.png": (saved(scene(3))[:-200], "damaged or cut short"),
        "a/empty.jpg": (b"", "is empty"),
        "a/page.jpg": (b"<html>404</html>", "not an image"),
        "b/bomb.png": (claiming(50_000, 50_000), "120,000,000 pixels"),
        "b/heavy.jpg": (photo(4) + bytes(5000), "5,000 bytes"),
        "b/phone.heic": (b"\0\0\0\x18ftypheic", "HEIC"),
        "b/pointer.png": (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    }
    files = {"a/1.jpg": 1, "b/2.jpg": 2} | {name: content for name, (content, _) in broken.items()}
    data = read(lay(tmp_path / "set.zip", files))
    assert (data.examples, len(data)) == (10, 2)
    for name, (_, reason) in broken.items():
        assert any(name in warning and reason in warning for warning in data.warnings), told(data)
    with pytest.raises(InputError, match=r"a/cut\.jpg: .* cut short"):
        read(tmp_path / "set.zip", labelled=False)


@pytest.mark.parametrize("name", ["set", "set.zip"])
def test_a_file_that_changed_or_went_since_it_was_read_is_named(tmp_path, name):
    source = lay(tmp_path / name, {"a/1.jpg": 1, "b/2.jpg": 2})
    first, second = (record["image"] for record in read(source).records)
    assert bytes_of(first) == photo(1)
    lay(source, {"a/1.jpg": 3})
    if source.is_dir():
        (source / "b/2.jpg").unlink()
    with pytest.raises(InputError, match=r"a/1\.jpg.* has changed since"):
        pixels_of(first)
    with pytest.raises(InputError, match=r"b/2\.jpg.* has gone since"):
        pixels_of(second)


def test_a_request_gives_an_image_in_any_spelling():
    content = photo(1)
    text = base64.b64encode(content).decode()
    url = as_url(picture_of(content, "x"))
    assert url == f"data:image/jpeg;base64,{text}"
    wrapped, urlsafe = base64.encodebytes(content).decode(), base64.urlsafe_b64encode(content).decode()
    for value in (content, text, text.encode(), url, url.encode(), wrapped, urlsafe.rstrip("=")):
        assert bytes_of(picture_in_request(value, "x")) == content


def test_a_request_never_reaches_a_file_or_an_address(tmp_path):
    path = lay(tmp_path, {"a.jpg": 1}) / "a.jpg"
    for value in (str(path), path.as_uri(), "https://images.invalid/a.jpg", bytes(path)):
        with pytest.raises(BadRow, match="neither a path nor an address"):
            picture_in_request(value, "x")
    for value in ("", b"", None, 7, "data:image/png;base64,!!!", "data:text/plain,hello", "é"):
        with pytest.raises(BadRow):
            picture_in_request(value, "x")


@pytest.mark.parametrize("labels", [3, 300])
def test_a_mask_that_is_made_reads_back(labels):
    names = [f"c{number}" for number in range(labels)]
    classes = np.array([0, labels - 1, IGNORED], np.int16)[stripes(0, 1, 2)]
    mask = mask_of(classes, names, "x")
    assert mask["classes"] == {"0": "c0", str(labels - 1): names[-1]}
    assert np.array_equal(classes_of(mask, names), classes)
