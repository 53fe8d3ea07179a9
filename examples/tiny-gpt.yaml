# A GPT-2 of about a million weights, for a text of a megabyte or so. It takes a minute or two on two cores:
#   tunery train corpus.txt --spec examples/tiny-gpt.yaml --out gpt
task: language-modeling
architecture:
  family: gpt2
  layers: 4
  heads: 4
  width: 128
  context: 128
tokenizer:
  vocabulary: 2048
train:
  epochs: 2
  batch_size: 16
  learning_rate: 0.003
  schedule: cosine
  warmup: 0.05
  weight_decay: 0.1
