"""The arithmetic, memory and disk of a run on images, from the stages of its model."""

from tunery.presets.hardware import Speed
from tunery.presets.image_models import PIXELS_IN_A_TOKEN, ImageArchitecture, Stage, light_head
from tunery.presets.workload import Run
from tunery.specs.registry import SEMANTIC_SEGMENTATION

MOST_FEATURE_BYTES, MOST_DECODED_BYTES = 32 << 30, 256 << 20
_ATTENTION_EFFICIENCY, _PASSES_PER_VALUE, _PASSES_PER_WEIGHT = 0.6, 1.5, 4.0


def trained_weights(run: Run) -> int:
    return round(sum(stage.weights for stage in _halves(run)[1]))


def activation_bytes(run: Run) -> float:
    frozen, trained = _halves(run)
    widest = max(stage.kept for stage in (*frozen, *trained))
    values = (
        sum(stage.kept for stage in trained) + widest + 4 * run.work.read / _pixels(run) * run.work.classes
    )
    decoded = min(5 * _pixels(run) * run.work.examples * run.work.views, MOST_DECODED_BYTES)
    return run.largest_part() * PIXELS_IN_A_TOKEN * values * (4 if run.precision == "fp32" else 3) + decoded


def temporary_bytes(run: Run) -> int:
    """The stored features; and the outputs for the held-out masks: the best, the latest, and the next."""
    frozen, work = _halves(run)[0], run.work
    levels = 4 if run.task == SEMANTIC_SEGMENTATION else 1
    held = work.examples * work.held_share
    images = (work.examples * (work.views if work.views <= 2 else 1) + held) * run.layout.on_a_node
    features = 4 * levels * frozen[-1].output * _pixels(run) * images if frozen and run.fast else 0
    return round(min(features, MOST_FEATURE_BYTES) + 3 * held * work.classes * work.read / 4)


def computing_seconds(run: Run, speed: Speed, steps: int, evaluations: int) -> float:
    frozen, trained = (sum(_seconds(stage, _pixels(run), speed) for stage in half) for half in _halves(run))
    work = run.work
    held, seen = work.examples * work.held_share, steps * run.own_batch
    scored = held * (evaluations + 1 + run.fits_head) + work.examples * run.fits_head
    distinct = min(work.examples * work.views, seen + work.examples * run.fits_head) + held
    updating = steps * trained_weights(run) * (_PASSES_PER_WEIGHT + run.step_tokens()[1]) / speed.values
    return frozen * (distinct if run.fast else seen + scored) + trained * (3 * seen + scored) + updating


def _halves(run: Run) -> tuple[tuple[Stage, ...], tuple[Stage, ...]]:
    """The frozen stages, and the others."""
    model = run.model
    assert isinstance(model, ImageArchitecture)
    stages, boundary = model.stages, run.frozen_layers and run.frozen_layers + 1
    if run.task == SEMANTIC_SEGMENTATION and model.family == "dinov2":
        stages = (*stages, light_head(model.hidden, model.step // 2))
    return stages[:boundary], stages[boundary:]


def _pixels(run: Run) -> float:
    return run.work.tokens * PIXELS_IN_A_TOKEN


def _seconds(stage: Stage, pixels: float, speed: Speed) -> float:
    """Of one image's forward pass."""
    products = stage.products + stage.pairs * pixels / _ATTENTION_EFFICIENCY
    return pixels * (2 * products / speed.flops + _PASSES_PER_VALUE * stage.kept / speed.values)
