"""Tiny random models of each family, with real tokenizers."""

import string
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.toy_data import WORDS
from tunery.tasks.chat.templates import CHATML

_SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_DECODER = _SIZE | {"num_key_value_heads": 2}
ENCODERS = {
    "bert": _SIZE,
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
    "roberta": _SIZE,
    "xlm-roberta": _SIZE,
    "camembert": _SIZE,
}
DECODERS = {
    "llama": _DECODER | {"tie_word_embeddings": True},
    "smollm3": _DECODER | {"no_rope_layers": [1, 0]},
    "qwen2": _DECODER | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": _DECODER | {"head_dim": 16},
    "mistral": _DECODER | {"sliding_window": 7},
    "phi": _DECODER | {"qk_layernorm": True},
    "phi3": _DECODER | {"partial_rotary_factor": 0.5, "sliding_window": 11},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "scale_attn_by_inverse_layer_idx": True},
}
OUTSIDE_THE_FAST_PATH = {"electra": _SIZE | {"embedding_size": 16}, "gpt_neox": _SIZE}


def save_model(folder, family, template=CHATML, **changes):
    is_decoder = family in DECODERS or family == "gpt_neox"
    tokenizer = byte_pairs(is_decoder) if is_decoder or family.endswith(("berta", "mbert")) else word_pieces()
    tokenizer.chat_template = template if is_decoder else None
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    settings = (ENCODERS | DECODERS | OUTSIDE_THE_FAST_PATH)[family] | ids
    settings |= {"vocab_size": len(tokenizer) + 3, "max_position_embeddings": 400, "initializer_range": 0.1}
    torch.manual_seed(0)
    auto = transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModel
    model = auto.from_config(transformers.AutoConfig.for_model(family, **settings | changes))
    for weight in model.parameters():
        if weight.ndim == 1:  # Biases of zero and norms of one would hide a path that ignores them.
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def word_pieces():
    characters = [*string.ascii_lowercase, *string.digits]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [
        *special,
        *WORDS,
        *characters,
        *string.punctuation,
        *"東京大阪是首都",
        *(f"##{c}" for c in characters),
    ]
    return transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})


def byte_pairs(for_decoder):
    tokenizer = Tokenizer.from_str(_trained_byte_pairs())
    if for_decoder:
        # As in Llama: a start token from the tokenizer. And the end token doubles as padding.
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A $B", [("<s>", 0)])
    else:
        tokenizer.post_processor = processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), add_prefix_space=False
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>" if for_decoder else "<pad>",
    )


@cache
def _trained_byte_pairs():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<s>", "<pad>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    words = [*WORDS, "system", "user", "assistant"]
    tokenizer.train_from_iterator([*words, " " + " ".join(words), "\n\n"], trainer)
    return tokenizer.to_str()
