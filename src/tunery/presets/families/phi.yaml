format_version: 1
shared:
  tasks: [chat, language-modeling, text-classification, token-classification]
  licence: mit
  config: {model_type: phi3, dtype: bfloat16}
presets:
  phi-4-mini:
    repository: microsoft/Phi-4-mini-instruct
    revision: c0fb9e74abda11b496b7907a9c6c9009a7a0488f
    multilingual: true
    config: {num_hidden_layers: 32, hidden_size: 3072, intermediate_size: 8192, num_attention_heads: 24, num_key_value_heads: 8, vocab_size: 200064, max_position_embeddings: 131072, tie_word_embeddings: true}
  phi-4:
    repository: microsoft/phi-4
    revision: 187ef0342fff0eb3333be9f00389385e95ef0b61
    config: {num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 17920, num_attention_heads: 40, num_key_value_heads: 10, vocab_size: 100352, max_position_embeddings: 16384}
