"""How many tokens evaluation and prediction compute at once. For training, the planner decides."""

from collections.abc import Sequence

from tunery.engine import hardware
from tunery.engine.examples import Example, longest_of, usual_prefix
from tunery.engine.images.examples import ImageExample
from tunery.engine.path import ModelPath
from tunery.engine.seq2seq.examples import Seq2SeqExample
from tunery.presets.time_use import INFERENCE_TOKENS

_USABLE_SHARE, _WRITTEN_TOGETHER = 0.7, 8


def inference_tokens(path: ModelPath, examples: Sequence[Example]) -> int:
    if isinstance(examples[0], ImageExample):
        return INFERENCE_TOKENS[path.device.type]
    if isinstance(examples[0], Seq2SeqExample):  # Each token that is written costs a pass over the weights.
        return max(
            INFERENCE_TOKENS[path.device.type], _WRITTEN_TOGETHER * min(len(longest_of(examples)), 2048)
        )
    config, is_plain = path.network.config, path.is_plain
    wide = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    scores = (
        getattr(config, "num_attention_heads", 0) * len(longest_of(examples)) * (path.device.type != "cuda")
    )
    logits = config.vocab_size if is_plain and path.network.can_generate() else 0
    # A generous count of the values that one token has at a time.
    per_token = 4 * (28 * config.hidden_size + 8 * wide + 2 * scores * is_plain + 4 * logits)
    fitting = int(_USABLE_SHARE * hardware.free_memory(path.device)) // per_token
    # Each part computes a shared prefix again, so parts must be long beside it.
    enough = max(INFERENCE_TOKENS[path.device.type], 0 if is_plain else 4 * usual_prefix(examples))
    return int(max(min(fitting, enough), 1))
