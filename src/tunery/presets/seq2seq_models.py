"""The shapes of the models that have an encoder and a decoder."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tunery.presets.architecture import Architecture
from tunery.specs.errors import InputError
from tunery.specs.registry import SPEECH_RECOGNITION, TEXT_TO_TEXT

T5_FAMILIES = ("t5", "mt5", "umt5")
SEQ2SEQ_FAMILIES = {TEXT_TO_TEXT: (*T5_FAMILIES, "bart"), SPEECH_RECOGNITION: ("whisper",)}
WHISPER_FRAMES = 1500
"""What its encoder makes of any recording, however short."""
_T5_LENGTH = 4096  # Its positions are relative, so only memory sets a limit.


@dataclass(frozen=True)
class Seq2SeqArchitecture(Architecture):
    """`layers` counts those of both halves."""

    encoder_layers: int
    frames: int
    """0 for a model of text."""

    @property
    def decoder_layers(self) -> int:
        return self.layers - self.encoder_layers

    @property
    def cross_weights(self) -> int:
        """Of a decoder layer's attention to the encoder."""
        return 4 * self.hidden * self.query_width

    @property
    def parameters(self) -> int:
        convolutions = 3 * self.hidden * (self.hidden + 80) if self.frames else 0
        return super().parameters + self.decoder_layers * self.cross_weights + convolutions


def is_seq2seq(family: object) -> bool:
    return any(family in families for families in SEQ2SEQ_FAMILIES.values())


def seq2seq_architecture(config: Mapping[str, Any], name: str) -> Seq2SeqArchitecture:
    family, frames = config["model_type"], 0
    try:
        if family in T5_FAMILIES:
            lower, upper = config["num_layers"], config.get("num_decoder_layers") or config["num_layers"]
            sizes = {"intermediate_size": config["d_ff"], "head_dim": config["d_kv"]}
            own: dict[str, Any] = {
                "gated": "gated" in config.get("feed_forward_proj", "relu" if family == "t5" else "gated"),
                # transformers calls every T5 tied, and knows the others by not scaling their outputs.
                "tied": family == "t5"
                and False not in map(config.get, ("tie_word_embeddings", "scale_decoder_outputs")),
                "position_rows": 0,
                "max_length": _T5_LENGTH,
                "drops_attention": bool(config.get("dropout_rate", 0.1)),
            }
        else:
            lower, upper, frames = (
                config["encoder_layers"],
                config["decoder_layers"],
                WHISPER_FRAMES * (family == "whisper"),
            )
            sizes = {
                "intermediate_size": config["decoder_ffn_dim"],
                "num_heads": config["decoder_attention_heads"],
            }
            most = int(config.get("max_target_positions") or config["max_position_embeddings"])
            own = {"gated": False, "tied": True, "position_rows": most + (frames or most), "max_length": most}
        if frames and config.get("max_source_positions", frames) != frames:
            raise ValueError("it does not hear 30 seconds at a time")
        plain = {**config, **sizes, "is_encoder_decoder": False, "num_hidden_layers": lower + upper}
        common = asdict(Architecture.of(plain, name, causal=False))
        return Seq2SeqArchitecture(**common | own, encoder_layers=lower, frames=frames)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"The config of {name} is not that of a usual {family} model ({error}).") from None
