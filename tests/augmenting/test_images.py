"""Boxes and masks are checked against the paint in the varied pixels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from tests.augmenting.painted import box_around, paint_of, painted
from tunery.data.augmenting.images import Scene, varied
from tunery.data.images.masks import IGNORED
from tunery.specs.augmenting import AugmentOptions

EXACT = ["flip", "vertical-flip", "quarter-turn", "shift"]
ALL = [*EXACT, "rotation", "scale", "colour", "blur", "noise"]
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
scenes = given(width=st.integers(60, 130), height=st.integers(40, 110), seed=st.integers(0, 2**32 - 1))


def inside(where):
    """Less its outermost pixels, which resampling mixes with their neighbours."""
    return np.asarray(Image.fromarray(where.astype(np.uint8)).filter(ImageFilter.MinFilter(3)), bool)


@pytest.mark.parametrize("transforms", [*([name] for name in ALL), EXACT, ALL], ids="+".join)
@quick
@scenes
def test_boxes_and_masks_follow_the_paint(transforms, width, height, seed):
    draws = np.random.default_rng(seed)
    before = painted(width, height, draws)
    after = varied(before, AugmentOptions(transforms=transforms, rotation=45, scale=0.6, shift=0.3), draws)

    assert (after.pixels.shape, after.pixels.dtype) == (before.pixels.shape, np.uint8)
    assert (after.boxes.dtype, after.classes.dtype) == (np.float32, np.int16)
    boxes = dict(zip(after.labels.tolist(), after.boxes, strict=True))
    is_exact = set(transforms) <= set(EXACT)
    for number in range(3):
        paint, marked = paint_of(after.pixels, number), after.classes == number + 1
        if is_exact:
            assert np.array_equal(paint, marked)
        assert marked[inside(paint)].all()
        assert paint[inside(marked)].all()
        if number in boxes and inside(paint).any():
            # A turned rectangle ends in corners that are too thin to fill a pixel.
            slack = 0 if is_exact else 4 if "rotation" in transforms else 1
            assert boxes[number] == pytest.approx(box_around(paint), abs=slack)
        elif number not in boxes:
            assert paint.sum() <= 0.3 * (before.classes == number + 1).sum()


@quick
@scenes
def test_only_what_comes_from_outside_is_ignored(width, height, seed):
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[:, : width // 2, 0], pixels[:, width // 2 :, 1] = 255, 255
    pixels[::4, ::4, 2] = 255  # so that no mix of neighbours has the mean colour
    scene = Scene(
        pixels, np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.ones((height, width), np.int16)
    )
    options = AugmentOptions(transforms=["quarter-turn", "shift"], shift=0.5)
    after = varied(scene, options, np.random.default_rng(seed))
    is_filling = (after.pixels[..., 0] % 255 > 0) & (after.pixels[..., 1] % 255 > 0)
    assert np.array_equal(after.classes == IGNORED, is_filling)
    assert after.boxes.shape == (0, 4)


def test_a_box_that_leaves_the_picture_takes_its_label_along():
    scene = painted(120, 60, np.random.default_rng(0))
    options = AugmentOptions(transforms=["shift"], shift=0.5)
    left = {tuple(varied(scene, options, np.random.default_rng(seed)).labels) for seed in range(40)}
    assert {(0, 1), (1, 2), (0, 1, 2)} <= left


def test_the_draws_decide_all_and_the_original_is_untouched():
    scene, options = painted(90, 60, np.random.default_rng(0)), AugmentOptions(transforms=ALL)
    first, again, other = (varied(scene, options, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert np.array_equal(first.pixels, again.pixels)
    assert not np.array_equal(first.pixels, other.pixels)
    fresh = painted(90, 60, np.random.default_rng(0))
    assert all(np.array_equal(getattr(scene, name), getattr(fresh, name)) for name in vars(scene))
    assert varied(scene, AugmentOptions(), np.random.default_rng(0)) is scene


@pytest.mark.parametrize("name", ["rotation", "scale", "shift", "colour", "blur", "noise"])
def test_a_greater_strength_changes_more(name):
    scene = painted(120, 90, np.random.default_rng(0))
    usual = getattr(AugmentOptions(), name)

    def change(strength):
        options = AugmentOptions(transforms=[name], **{name: strength})
        copies = [varied(scene, options, np.random.default_rng(seed)).pixels for seed in range(8)]
        return np.abs(np.array(copies, int) - scene.pixels).mean()

    assert 0 < change(usual) < change(4 * usual)
