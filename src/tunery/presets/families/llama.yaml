format_version: 1
shared:
  tasks: [chat, language-modeling, text-classification, token-classification]
  gated: true
  multilingual: true
  config: {model_type: llama, vocab_size: 128256, max_position_embeddings: 131072, num_key_value_heads: 8, dtype: bfloat16}
presets:
  llama-3.2-1b:
    repository: meta-llama/Llama-3.2-1B-Instruct
    licence: llama3.2
    config: {num_hidden_layers: 16, hidden_size: 2048, intermediate_size: 8192, num_attention_heads: 32, tie_word_embeddings: true}
  llama-3.1-8b:
    repository: meta-llama/Llama-3.1-8B-Instruct
    revision: 0e9e39f249a16976918f6564b8830bc894c89659
    licence: llama3.1
    config: {num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336, num_attention_heads: 32}
  llama-3.3-70b:
    repository: meta-llama/Llama-3.3-70B-Instruct
    licence: llama3.3
    methods: [lora]
    config: {num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672, num_attention_heads: 64}
    tuning:
      lora: {train.learning_rate: 1.0e-4}
  llama-3.1-405b:
    repository: meta-llama/Llama-3.1-405B-Instruct
    licence: llama3.1
    tasks: [chat]
    methods: []
    config: {num_hidden_layers: 126, hidden_size: 16384, intermediate_size: 53248, num_attention_heads: 128}
