format_version: 1
shared:
  tasks: [chat, language-modeling, text-classification, token-classification]
  licence: apache-2.0
  multilingual: true
  config: {model_type: qwen2, vocab_size: 151936, max_position_embeddings: 32768, tie_word_embeddings: true, dtype: bfloat16}
presets:
  qwen2.5-0.5b:
    repository: Qwen/Qwen2.5-0.5B-Instruct
    config: {num_hidden_layers: 24, hidden_size: 896, intermediate_size: 4864, num_attention_heads: 14, num_key_value_heads: 2}
  qwen2.5-1.5b:
    repository: Qwen/Qwen2.5-1.5B-Instruct
    config: {num_hidden_layers: 28, hidden_size: 1536, intermediate_size: 8960, num_attention_heads: 12, num_key_value_heads: 2}
  qwen2.5-7b:
    repository: Qwen/Qwen2.5-7B-Instruct
    config: {num_hidden_layers: 28, hidden_size: 3584, intermediate_size: 18944, num_attention_heads: 28, num_key_value_heads: 4, vocab_size: 152064, tie_word_embeddings: false}
  qwen3-0.6b:
    repository: Qwen/Qwen3-0.6B
    config: {model_type: qwen3, num_hidden_layers: 28, hidden_size: 1024, intermediate_size: 3072, num_attention_heads: 16, num_key_value_heads: 8, head_dim: 128, max_position_embeddings: 40960}
    # It reasons before it answers, at length, and tends to repeat itself without sampling.
    inference: {generate.max_new_tokens: 2048, generate.temperature: 0.6, generate.top_p: 0.95}
