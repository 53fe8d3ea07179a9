format_version: 1
shared:
  tasks: [chat, language-modeling, text-classification, token-classification]
  licence: apache-2.0
  config: {model_type: llama, vocab_size: 49152, max_position_embeddings: 8192, tie_word_embeddings: true, dtype: bfloat16}
presets:
  smollm2-135m:
    repository: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    config: {num_hidden_layers: 30, hidden_size: 576, intermediate_size: 1536, num_attention_heads: 9, num_key_value_heads: 3}
  smollm2-360m:
    repository: HuggingFaceTB/SmolLM2-360M-Instruct
    revision: a10cc1512eabd3dde888204e902eca88bddb4951
    config: {num_hidden_layers: 32, hidden_size: 960, intermediate_size: 2560, num_attention_heads: 15, num_key_value_heads: 5}
  smollm2-1.7b:
    repository: HuggingFaceTB/SmolLM2-1.7B-Instruct
    config: {num_hidden_layers: 24, hidden_size: 2048, intermediate_size: 8192, num_attention_heads: 32}
  smollm2-135m-base:
    repository: HuggingFaceTB/SmolLM2-135M
    revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2
    config: {num_hidden_layers: 30, hidden_size: 576, intermediate_size: 1536, num_attention_heads: 9, num_key_value_heads: 3}
  smollm2-360m-base:
    repository: HuggingFaceTB/SmolLM2-360M
    revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49
    config: {num_hidden_layers: 32, hidden_size: 960, intermediate_size: 2560, num_attention_heads: 15, num_key_value_heads: 5}
