format_version: 1
shared:
  tasks: [text-classification, multi-label-classification, text-regression, token-classification, question-answering, masked-language-modeling]
  licence: apache-2.0
  config: {model_type: bert, max_position_embeddings: 512, type_vocab_size: 2, vocab_size: 30522, num_attention_heads: 12}
presets:
  minilm:
    repository: sentence-transformers/all-MiniLM-L6-v2
    revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    tasks: [text-classification, multi-label-classification, text-regression, token-classification, question-answering]
    config: {num_hidden_layers: 6, hidden_size: 384, intermediate_size: 1536}
  minilm-l12:
    repository: sentence-transformers/all-MiniLM-L12-v2
    revision: a50ef00143b4d5391434df20ae11632588ac25be
    tasks: [text-classification, multi-label-classification, text-regression, token-classification, question-answering]
    config: {num_hidden_layers: 12, hidden_size: 384, intermediate_size: 1536}
  minilm-multilingual:
    repository: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    revision: e8f8c211226b894fcb81acc59f3b34ba3efd5f42
    tasks: [text-classification, multi-label-classification, text-regression, token-classification, question-answering]
    multilingual: true
    config: {num_hidden_layers: 12, hidden_size: 384, intermediate_size: 1536, vocab_size: 250037}
  distilbert:
    repository: distilbert/distilbert-base-uncased
    revision: 12040accade4e8a0f71eabdb258fecc2e7e948be
    config: {model_type: distilbert, type_vocab_size: 0, num_hidden_layers: 6, hidden_size: 768, intermediate_size: 3072}
  distilbert-squad:
    repository: distilbert/distilbert-base-cased-distilled-squad
    revision: 564e9b582944a57a3e586bbb98fd6f0a4118db7f
    tasks: [text-classification, multi-label-classification, text-regression, token-classification, question-answering]
    config: {model_type: distilbert, type_vocab_size: 0, num_hidden_layers: 6, hidden_size: 768, intermediate_size: 3072, vocab_size: 28996}
  bert-base:
    repository: google-bert/bert-base-uncased
    revision: 86b5e0934494bd15c9632b12f734a8a67f723594
    config: {num_hidden_layers: 12, hidden_size: 768, intermediate_size: 3072}
  bert-multilingual:
    repository: google-bert/bert-base-multilingual-cased
    revision: 3f076fdb1ab68d5b2880cb87a0886f315b8146f8
    multilingual: true
    config: {num_hidden_layers: 12, hidden_size: 768, intermediate_size: 3072, vocab_size: 119547}
  bert-large:
    repository: google-bert/bert-large-uncased
    revision: 6da4b6a26a1877e173fca3225479512db81a5e5b
    config: {num_hidden_layers: 24, hidden_size: 1024, intermediate_size: 4096, num_attention_heads: 16}
    # On small data, BERT-large often fails to learn at the rate that its width suggests.
    tuning:
      full: {train.learning_rate: 2.0e-5}
  roberta:
    repository: FacebookAI/roberta-base
    revision: e2da8e2f811d1448a5b465c236feacd80ffbac7b
    licence: mit
    config: {model_type: roberta, num_hidden_layers: 12, hidden_size: 768, intermediate_size: 3072, vocab_size: 50265, max_position_embeddings: 514, type_vocab_size: 1, pad_token_id: 1}
  xlm-roberta:
    repository: FacebookAI/xlm-roberta-base
    revision: e73636d4f797dec63c3081bb6ed5c7b0bb3f2089
    licence: mit
    multilingual: true
    config: {model_type: xlm-roberta, num_hidden_layers: 12, hidden_size: 768, intermediate_size: 3072, vocab_size: 250002, max_position_embeddings: 514, type_vocab_size: 1, pad_token_id: 1}
  modernbert:
    repository: answerdotai/ModernBERT-base
    revision: 8949b909ec900327062f0ebf497f51aef5e6f0c8
    config: {model_type: modernbert, num_hidden_layers: 22, hidden_size: 768, intermediate_size: 1152, vocab_size: 50368, max_position_embeddings: 8192, type_vocab_size: 0}
