format_version: 1
shared:
  tasks: [speech-recognition]
  licence: apache-2.0
  multilingual: true
  config: {model_type: whisper, vocab_size: 51865, max_target_positions: 448, attention_dropout: 0}
presets:
  whisper-tiny:
    repository: openai/whisper-tiny
    revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
    config: {encoder_layers: 4, decoder_layers: 4, d_model: 384, decoder_ffn_dim: 1536, decoder_attention_heads: 6}
  whisper-base:
    repository: openai/whisper-base
    revision: e37978b90ca9030d5170a5c07aadb050351a65bb
    config: {encoder_layers: 6, decoder_layers: 6, d_model: 512, decoder_ffn_dim: 2048, decoder_attention_heads: 8}
  whisper-small:
    repository: openai/whisper-small
    revision: 973afd24965f72e36ca33b3055d56a652f456b4d
    config: {encoder_layers: 12, decoder_layers: 12, d_model: 768, decoder_ffn_dim: 3072, decoder_attention_heads: 12}
  whisper-turbo:
    repository: openai/whisper-large-v3-turbo
    revision: 41f01f3fe87f28c78e2fbf8b568835947dd65ed9
    licence: mit
    config: {encoder_layers: 32, decoder_layers: 4, d_model: 1280, decoder_ffn_dim: 5120, decoder_attention_heads: 20, vocab_size: 51866, dtype: float16}
