format_version: 1
presets:
  mistral-7b:
    repository: mistralai/Mistral-7B-Instruct-v0.3
    revision: e0bc86c23ce5aae1db576c8cca6f06f1f73af2db
    tasks: [chat, language-modeling, text-classification, token-classification]
    licence: apache-2.0
    config: {model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336, num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32768, max_position_embeddings: 32768, dtype: bfloat16}
