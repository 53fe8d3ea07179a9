format_version: 1
shared:
  tasks: [text-to-text]
  config: {model_type: bart, max_position_embeddings: 1024}
presets:
  bart-base:
    repository: facebook/bart-base
    revision: aadd2ab0ae0c8268c7c9693540e9904811f36177
    licence: apache-2.0
    config: {encoder_layers: 6, decoder_layers: 6, d_model: 768, decoder_ffn_dim: 3072, decoder_attention_heads: 12, vocab_size: 50265, attention_dropout: 0.1}
  bart-large-cnn:
    repository: facebook/bart-large-cnn
    revision: 37f520fa929c961707657b28798b30c003dd100b
    licence: mit
    config: {encoder_layers: 12, decoder_layers: 12, d_model: 1024, decoder_ffn_dim: 4096, decoder_attention_heads: 16, vocab_size: 50264, attention_dropout: 0}
