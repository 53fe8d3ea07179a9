"""The memory and the disk that a run takes, worked out from the model's shape.

The counts of values follow the code in `engine`, and the tests hold them to what autograd really keeps.
"""

from dataclasses import replace

from tunery.presets.architecture import Architecture
from tunery.presets.workload import Run

# Python with torch and transformers; on a GPU, the CUDA context and its libraries' work space.
_RUNTIME_BYTES = {"cpu": 430e6, "mps": 700e6, "cuda": 900e6}
_BYTES_PER_VOCABULARY_ENTRY = 1_300
# Parts differ in length, so an allocator cannot use every freed block again.
_FRAGMENTATION = {"cpu": 1.5, "mps": 1.5, "cuda": 1.15}
_LOGITS_AT_ONCE = {"cpu": 1 << 23, "mps": 1 << 27, "cuda": 1 << 27}


def training_bytes(run: Run) -> int:
    """The peak of the whole process on a CPU, and of the card on a GPU."""
    model, on_host = run.model, run.device != "cuda"
    runtime = _RUNTIME_BYTES[run.device] + on_host * _BYTES_PER_VOCABULARY_ENTRY * model.vocabulary
    weights = model.parameters * run.weight_bytes
    is_converted = model.stored_bytes_per_weight != run.weight_bytes
    loading = model.stored_bytes if on_host and is_converted else 0
    training = _trained_state(run) + _FRAGMENTATION[run.device] * activation_bytes(run)
    return int(runtime + weights + max(loading, _self_check(run), training))


def activation_bytes(run: Run) -> float:
    model, tokens = run.model, run.largest_part()
    layer = kept_values(run) * (4 if run.precision == "fp32" else 3)
    kept = run.trained_layers * (4 * model.hidden if run.recompute else layer)
    # The layer at work holds its gradients too.
    return tokens * (kept + layer * (2 if run.recompute else 1)) + _logit_bytes(run, tokens)


def kept_values(run: Run) -> float:
    """What one layer keeps for one token, until the backward pass."""
    model = run.model
    attention = 2 * model.query_width + 2 * model.key_width
    keys = max(run.work.keys, 64) if run.fast else run.work.longest
    # A GPU's kernels hold no scores. On a CPU, dropout keeps its mask, and transformers the scores too.
    scores = model.heads * keys * (1 if run.fast else 3) * (model.drops_attention and run.device != "cuda")
    if run.fast and run.method == "lora":
        # Activations are computed again, and a frozen RMS norm keeps only its input.
        narrow, wide = (2, 2) if model.gated else (6, 1)
    else:
        narrow = 6 if run.fast or (model.gated and run.method == "lora") else 8
        wide = (4 if model.gated else 2) + 3 * model.slow_gelu
    return attention + narrow * model.hidden + wide * model.active_experts * model.wide + scores


def inference_bytes(model: Architecture, tokens: int) -> int:
    """On a GPU, with this many tokens in progress. Decoders run in 16 bits, and cache keys and values."""
    value_bytes = 2 if model.causal else 4
    cache = 2 * model.layers * model.key_width if model.causal else 0
    working = 6 * model.hidden + 3 * model.wide
    return int(_RUNTIME_BYTES["cuda"] + value_bytes * (model.parameters + tokens * (cache + working)))


def scoring_bytes(model: Architecture, max_length: int) -> int:
    """A rough bound for `evaluate` and `predict` on a CPU, in fp32 and with the stored weights mapped."""
    tokens = max(min(max_length, 8192), 4096)
    return int(
        _RUNTIME_BYTES["cpu"] + model.stored_bytes + (1 + model.causal) * inference_bytes(model, tokens)
    )


def checkpoint_bytes(run: Run) -> tuple[int, int]:
    """Of a checkpoint's model, and of its optimizer."""
    saved = run.trained_weights if run.method == "lora" else run.model.parameters
    return 4 * saved, 4 * run.moments * run.trained_weights


def _trained_state(run: Run) -> float:
    """Gradients and moments; and the 16-bit copies that mixed precision makes of 32-bit weights."""
    own = run.trained_weights if run.method == "lora" else 0
    halves = (
        run.model.layers * run.model.layer_weights if run.precision != "fp32" and run.weight_bytes == 4 else 0
    )
    return 4 * ((1 + run.moments) * run.trained_weights + own) + 2 * halves


def _self_check(run: Run) -> float:
    """It holds the gradients of both paths, before a fitted head can freeze any layer."""
    if not run.fast:
        return 0
    whole = replace(run, frozen_layers=0) if run.fits_head else run
    return 4 * (whole.trained_weights + replace(whole, fast=False).trained_weights)


def _logit_bytes(run: Run, tokens: int) -> float:
    if not run.predicts_tokens:
        return 0
    all_logits = tokens * run.model.vocabulary
    at_once = max(_LOGITS_AT_ONCE[run.device], 128 * run.model.vocabulary)
    return 4 * (2 * min(all_logits, at_once) if run.fast else 3 * all_logits)
