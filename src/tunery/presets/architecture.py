"""A transformer's shape, read from its config.json. Every figure for memory and time follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunery.specs.errors import InputError

FAST_PATH_FAMILIES = frozenset(
    {"bert", "distilbert", "roberta", "xlm-roberta", "camembert"}
    | {"llama", "smollm3", "qwen2", "qwen3", "mistral", "phi", "phi3", "gpt2"}
)
# These count positions from after the padding token's id, which leaves fewer for the text.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer"}
_ENCODER_NAMES = ("bert", "electra", "mpnet", "longformer", "xlm", "big_bird", "roformer")
_UNGATED_DECODER_NAMES = (
    "gpt2",
    "gpt_neo",
    "gptj",
    "gpt_bigcode",
    "opt",
    "bloom",
    "starcoder",
    "mpt",
    "codegen",
)
_NO_LIMIT = 1 << 30


@dataclass(frozen=True)
class Architecture:
    family: str
    causal: bool
    layers: int
    distinct_layers: int
    """Fewer, where layers share their weights."""
    hidden: int
    wide: int
    """The width of the feed-forward block."""
    gated: bool
    slow_gelu: bool
    """Whether its activation is written out step by step, as GPT-2's is."""
    heads: int
    key_heads: int
    head_size: int
    experts: int
    active_experts: int
    vocabulary: int
    word_width: int
    position_rows: int
    """0 where positions are not looked up in a table."""
    tied: bool
    max_length: int
    drops_attention: bool
    stored_bytes_per_weight: int

    @classmethod
    def of(cls, config: Mapping[str, Any], name: str, causal: bool | None = None) -> "Architecture":
        """`causal` is for a caller that knows; otherwise it is told from the family's name."""

        # A model that also sees images keeps the sizes of its text half apart.
        config = {**config, **inner} if isinstance(inner := config.get("text_config"), Mapping) else config

        def size(*keys: str, otherwise: int | None = None) -> int:
            values = (config.get(key) for key in keys)
            found = next((value for value in values if type(value) is int and 0 < value < 1 << 40), otherwise)
            if found is None:
                raise InputError(
                    f"The config of {name} gives no {keys[0]}, so it is no text model that tunery knows."
                )
            return found

        family = str(config.get("model_type"))
        if config.get("is_encoder_decoder"):
            raise InputError(f"{name} is a {family} model, which is neither a text encoder nor a decoder.")
        if causal is None:
            is_masked = "MaskedLM" in str(config.get("architectures"))
            causal = not is_masked and not any(word in family for word in _ENCODER_NAMES)
        is_plain = (
            (family.startswith(_UNGATED_DECODER_NAMES) or family in ("phi", "falcon"))
            if causal
            else family != "modernbert"
        )
        hidden = size("hidden_size", "dim", "n_embd", "d_model", "n_embed")
        heads = size("num_attention_heads", "n_heads", "n_head", "num_heads", otherwise=1)
        positions = size("max_position_embeddings", "n_positions", otherwise=_NO_LIMIT)
        has_table = (is_plain and not causal) or family in ("gpt2", "gpt_neo", "gpt_bigcode", "opt")
        padding = size("pad_token_id", otherwise=0) + 1 if family in _OFFSET_POSITIONS else 0
        dropouts = ("attention_probs_dropout_prob", "attention_dropout", "attn_pdrop")
        return cls(
            family=family,
            causal=causal,
            layers=(layers := size("num_hidden_layers", "n_layers", "n_layer", "num_layers")),
            distinct_layers=size("num_hidden_groups", otherwise=layers),
            hidden=hidden,
            wide=size(
                "moe_intermediate_size",
                "intermediate_size",
                "hidden_dim",
                "n_inner",
                "ffn_dim",
                otherwise=4 * hidden,
            ),
            gated=not is_plain,
            slow_gelu="gelu_new" in (config.get("activation_function"), config.get("hidden_act")),
            heads=heads,
            key_heads=size("num_key_value_heads", otherwise=1 if config.get("multi_query") else heads),
            head_size=size("head_dim", otherwise=max(hidden // heads, 1)),
            experts=size("num_local_experts", "num_experts", "n_routed_experts", otherwise=1),
            active_experts=size("num_experts_per_tok", otherwise=1),
            vocabulary=size("vocab_size"),
            word_width=size("embedding_size", otherwise=hidden),
            position_rows=positions if has_table and positions < _NO_LIMIT else 0,
            tied=not causal or bool(config.get("tie_word_embeddings", has_table)),
            max_length=max(positions - padding, 1),
            drops_attention=bool(next((config[key] for key in dropouts if key in config), has_table)),
            stored_bytes_per_weight=2 if "16" in str(config.get("dtype") or config.get("torch_dtype")) else 4,
        )

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def key_width(self) -> int:
        return self.key_heads * self.head_size

    @property
    def layer_weights(self) -> int:
        """In one layer's matrices. Biases and norms add a fraction of a per cent, and are left out."""
        return self._matrix_weights(self.experts)

    @property
    def active_layer_weights(self) -> int:
        """Those that one token passes through."""
        return self._matrix_weights(self.active_experts)

    @property
    def word_weights(self) -> int:
        return self.vocabulary * self.word_width

    @property
    def parameters(self) -> int:
        tables = self.word_weights * (1 if self.tied else 2) + self.position_rows * self.word_width
        return tables + self.distinct_layers * self.layer_weights

    @property
    def stored_bytes(self) -> int:
        return self.parameters * self.stored_bytes_per_weight

    def lora_weights(self, rank: int, targets: Sequence[str] = ()) -> int:
        """With no targets, or with a name that is not known here, on every linear layer."""
        widths = {
            **dict.fromkeys(("q_proj", "o_proj", "query"), self.query_width),
            **dict.fromkeys(("k_proj", "v_proj", "key", "value"), self.key_width),
            **dict.fromkeys(("gate_proj", "up_proj", "down_proj"), self.wide),
        }
        names = {target.rpartition(".")[2] for target in targets}
        if not names or not names <= widths.keys():
            names = {
                name for name in widths if name.endswith("_proj") and (self.gated or name != "gate_proj")
            }
        return self.layers * rank * sum(self.hidden + widths[name] for name in names)

    def _matrix_weights(self, experts: int) -> int:
        attention = 2 * self.hidden * (self.query_width + self.key_width)
        return attention + experts * (2 + self.gated) * self.hidden * self.wide
