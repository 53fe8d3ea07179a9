"""The settings for learning from text alone, where the user gave none. They go by tokens, and not by rows."""

import math

from tunery.presets.architecture import Architecture
from tunery.presets.shapes import weights_in_layers
from tunery.presets.workload import Workload

TOKENS_PER_WEIGHT = 20
"""What makes the most of a fixed amount of computing (Hoffmann et al., 2022)."""
FEWEST_WEIGHTS = 50_000
_USEFUL_EPOCHS, _MOST_EPOCHS = 4, 10
# It learns from under a sixth of the tokens in each pass, and from other ones each time.
_MASKED_PASSES = 4
_SMALLEST_USUAL, _LARGEST_USUAL = 800_000, {"cpu": 25e6, "mps": 85e6, "cuda": 300e6}
_FEWEST_STEP_TOKENS, _MOST_STEP_TOKENS, _FEWEST_STEPS_AN_EPOCH = 1024, 1 << 20, 8


def vocabulary(characters: int, parameters: int | None) -> int:
    """Each token must occur often enough to be learnt, and the table must leave weights for the layers."""
    size = 2 ** round(math.log2(2 * math.sqrt(characters)))
    affordable = 2 ** int(math.log2(4 * math.sqrt(parameters))) if parameters else size
    return int(max(min(size, affordable, 32_768), 512))


def layer_weights(tokens: float, device: str | None) -> float:
    """As many as the text can teach. With a device, no more than it trains in a reasonable time."""
    taught = max(_USEFUL_EPOCHS * tokens / TOKENS_PER_WEIGHT, _SMALLEST_USUAL)
    return min(taught, _LARGEST_USUAL[device]) if device else taught


def new_epochs(model: Architecture, tokens: float, *, has_time: bool) -> int:
    """A run that was given some time may use all of it."""
    wanted = _MOST_EPOCHS if has_time else math.ceil(TOKENS_PER_WEIGHT * weights_in_layers(model) / tokens)
    return min(wanted, _MOST_EPOCHS) * (1 if model.causal else _MASKED_PASSES)


def new_learning_rate(model: Architecture) -> float:
    """BERT has its norms after the sums, and does not bear a decoder's rate."""
    return float(f"{min((0.4 if model.causal else 0.15) / model.hidden, 5e-3):.2g}")


def batch_size(work: Workload, run_tokens: float) -> int:
    """A longer run can afford larger steps, and still have more of them."""
    step_tokens = min(max(2 * math.sqrt(run_tokens), _FEWEST_STEP_TOKENS), _MOST_STEP_TOKENS)
    examples = min(step_tokens / work.tokens, work.examples / _FEWEST_STEPS_AN_EPOCH, 65_536)
    return 1 << max(round(math.log2(examples)), 0)
