"""The arithmetic, memory and disk of a run on an encoder and a decoder."""

from tunery.presets.hardware import Speed
from tunery.presets.image_use import MOST_FEATURE_BYTES
from tunery.presets.seq2seq_models import Seq2SeqArchitecture
from tunery.presets.workload import Run

_ATTENTION_EFFICIENCY, _PASSES_PER_VALUE, _PASSES_PER_WEIGHT = 0.6, 1.0, 4.0
_WRITTEN_TOGETHER, _SECONDS_PER_LAYER_CALL, _SECONDS_PER_SPECTROGRAM = 8, 1e-3, 0.02


def trained_weights(run: Run) -> int:
    model, (lower, upper) = _model(run), _trained_layers(run)
    if run.adapts:
        each = model.lora_weights(run.lora_rank, run.lora_targets) // model.layers
        return (lower + upper) * each + upper * 4 * run.lora_rank * (model.hidden + model.query_width)
    if not run.frozen_layers:
        return model.parameters
    return (
        (lower + upper) * model.layer_weights
        + upper * model.cross_weights
        + model.word_weights * (not model.tied)
    )


def activation_bytes(run: Run) -> float:
    model, (lower, upper), (source, target) = _model(run), _trained_layers(run), _lengths(run)
    # Keys and values of the source, unless the fast path does without them.
    crossing = source * 2 * model.query_width * (not _reorders(run)) + target * model.heads * source
    encoder, decoder = source * _kept(run, source), target * 1.5 * _kept(run, target) + crossing
    kept = (
        (lower * source + upper * target) * model.hidden
        if run.recompute
        else lower * encoder + upper * decoder
    )
    logits = (2 if run.fast else 3) * target * model.vocabulary
    examples = max(min(run.part_tokens / run.work.tokens, run.own_batch), run.work.longest / run.work.tokens)
    working = max(encoder / (1 if lower else 3), decoder) + 2 * source * model.hidden
    return examples * (kept + working + logits) * (4 if run.precision == "fp32" else 3)


def temporary_bytes(run: Run) -> int:
    inputs = run.work.examples * (1 + run.work.held_share) * run.layout.on_a_node
    return round(min(4 * inputs * _lengths(run)[0] * run.model.hidden, MOST_FEATURE_BYTES)) * _encodes_once(
        run
    )


def computing_seconds(run: Run, speed: Speed, steps: int, evaluations: int) -> float:
    model, work, (lower, _), (source, target) = _model(run), run.work, _trained_layers(run), _lengths(run)

    def layer(tokens: float, weights: float, keys: float) -> float:
        products = weights + 2 * model.query_width * keys / _ATTENTION_EFFICIENCY
        return tokens * (2 * products / speed.flops + _PASSES_PER_VALUE * _kept(run, keys) / speed.values)

    encoder = model.encoder_layers * layer(
        source, model.layer_weights, source
    ) + _SECONDS_PER_SPECTROGRAM * bool(model.frames)
    keys = model.decoder_layers * source * model.cross_weights / speed.flops
    decoder = model.decoder_layers * layer(
        target, model.layer_weights + model.cross_weights / 2, target + source
    )
    decoder += 2 * target * model.word_weights / speed.flops
    whole_decoder = decoder + keys * (target / model.head_size if _reorders(run) else 1)
    seen, held = steps * run.own_batch, work.examples * work.held_share / run.layout.readers
    scored, backward = held * (evaluations + 1), (1.15 if run.adapts else 2) + run.recompute
    encoded = min(seen, work.examples) + held if _encodes_once(run) else seen + scored
    # Each token that is written reads all the decoder's weights, for a few inputs together.
    weights = model.decoder_layers * (model.layer_weights + model.cross_weights) + model.word_weights
    token = weights / speed.values + model.decoder_layers * _SECONDS_PER_LAYER_CALL
    return (
        encoder * (encoded + seen * backward * lower / model.encoder_layers)
        + whole_decoder * (seen * (1 + backward) + scored)
        + scored * work.answered * (keys + decoder + 1.5 * target * token / _WRITTEN_TOGETHER)
        + steps * trained_weights(run) * (_PASSES_PER_WEIGHT + run.step_tokens()[1]) / speed.values
    )


def _model(run: Run) -> Seq2SeqArchitecture:
    assert isinstance(run.model, Seq2SeqArchitecture)
    return run.model


def _trained_layers(run: Run) -> tuple[int, int]:
    """Of the encoder, and of the decoder."""
    upper = min(run.trained_layers, _model(run).decoder_layers)
    return run.trained_layers - upper, upper


def _lengths(run: Run) -> tuple[float, float]:
    """Of the mean example's source, and of its target."""
    source = _model(run).frames or max(run.work.tokens - run.work.read, 1)
    return source, max(run.work.tokens - source, 1)


def _encodes_once(run: Run) -> bool:
    return run.fast and not _trained_layers(run)[0]


def _reorders(run: Run) -> bool:
    return run.fast and bool(_model(run).frames) and _lengths(run)[1] < run.model.head_size / 2


def _kept(run: Run, keys: float) -> float:
    """What one layer keeps for one token. With dropout, a CPU keeps the attention's scores too."""
    model = run.model
    scores = 3 * model.heads * keys * (model.drops_attention and run.device != "cuda")
    return 8 * model.hidden + 4 * model.query_width + (8 if model.gated else 2) * model.wide + scores
