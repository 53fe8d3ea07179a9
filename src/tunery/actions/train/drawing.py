"""Pictures of how the best model does on the held-out images."""

from collections.abc import Sequence
from pathlib import Path

from tunery.actions.inference import get_ready, to_evaluate
from tunery.data.dataset import Dataset
from tunery.engine.examples import Floats
from tunery.specs.context import Context
from tunery.specs.train import TrainSpec
from tunery.tasks.codec import Codec


def draw(
    checkpoint: Path,
    outputs: Sequence[Floats],
    codec: Codec,
    held: Dataset,
    spec: TrainSpec,
    context: Context,
) -> None:
    """Into the checkpoint, to be published. It has no `outputs` if it was scored before resuming."""
    context.stage("Drawing the results")
    if not outputs:
        quiet = context.for_part(quiet=True)
        ready = get_ready(to_evaluate(spec, model=str(checkpoint)), held, quiet, labelled=True)
        outputs = ready.runner.outputs(ready.encoded)
    try:
        codec.pictures(codec.encode(held, labelled=True), outputs, checkpoint)
    except OSError as error:
        context.warn(f"The pictures could not be written: {error}. `tunery evaluate --out` draws them.")
