format_version: 1
shared:
  tasks: [text-to-text]
  licence: apache-2.0
  config: {model_type: t5, vocab_size: 32128, d_kv: 64, feed_forward_proj: gated-gelu, tie_word_embeddings: false}
presets:
  flan-t5-small:
    repository: google/flan-t5-small
    revision: 0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab
    config: {num_layers: 8, d_model: 512, d_ff: 1024, num_heads: 6}
  flan-t5-base:
    repository: google/flan-t5-base
    revision: 7bcac572ce56db69c1ea7c8af255c5d7c9672fc2
    config: {num_layers: 12, d_model: 768, d_ff: 2048, num_heads: 12}
  t5-small:
    repository: google-t5/t5-small
    revision: df1b051c49625cf57a3d0d8d3863ed4d13564fe4
    config: {num_layers: 6, d_model: 512, d_ff: 2048, num_heads: 8, feed_forward_proj: relu, tie_word_embeddings: true}
  mt0-small:
    repository: bigscience/mt0-small
    multilingual: true
    config: {model_type: mt5, num_layers: 8, d_model: 512, d_ff: 1024, num_heads: 6, vocab_size: 250112}
