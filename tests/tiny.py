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
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
_HALVES = {"d_model": 32, "init_std": 0.1} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 48))
}
SEQ2SEQ = {
    "t5": _T5,
    "flan-t5": _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "mt5": _T5,
    "bart": _HALVES | {"max_position_embeddings": 64},
    "whisper": _HALVES | {"encoder_layers": 1, "encoder_attention_heads": 1, "max_target_positions": 24},
}
_WHISPERS_TOKENS = [
    f"<|{name}|>" for name in ("startoftranscript", "en", "de", "transcribe", "startofprev", "notimestamps")
]


def save_model(folder, family, template=CHATML, **changes):
    if family in SEQ2SEQ:
        return save_seq2seq(folder, family)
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


def save_seq2seq(folder, family):
    """flan-t5 is a T5 with an output layer of its own."""
    tokenizer = byte_pairs(for_decoder=False)
    tokenizer.add_special_tokens({"unk_token": "<unk>", "additional_special_tokens": _WHISPERS_TOKENS})
    ids = {token: tokenizer.convert_tokens_to_ids(token) for token in _WHISPERS_TOKENS}
    start = {"bart": 2, "whisper": ids["<|startoftranscript|>"]}.get(family, 1)
    settings = SEQ2SEQ[family] | {"vocab_size": len(tokenizer), "decoder_start_token_id": start}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family.removeprefix("flan-"), bos_token_id=0, pad_token_id=1, eos_token_id=2, **settings
    )
    auto = (
        transformers.AutoModelForSpeechSeq2Seq if family == "whisper" else transformers.AutoModelForSeq2SeqLM
    )
    model = auto.from_config(config)
    if family == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(0.1 * torch.randn_like(model.shared.weight))
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.1 * torch.randn_like(weight)
    if family == "whisper":
        model.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=start,
            eos_token_id=2,
            pad_token_id=2,
            is_multilingual=True,
            lang_to_id={token: ids[token] for token in ("<|en|>", "<|de|>")},
            task_to_id={"transcribe": ids["<|transcribe|>"]},
            no_timestamps_token_id=ids["<|notimestamps|>"],
            suppress_tokens=list(ids.values()),
            begin_suppress_tokens=[2],
        )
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
