# A small BERT from nothing, and then a classifier from that:
#   tunery train corpus.txt --spec examples/tiny-bert.yaml --out bert
#   tunery train examples/support-tickets.csv --model bert --out classifier
task: masked-language-modeling
architecture:
  family: bert
  layers: 2
  heads: 4
  width: 128
  context: 128
tokenizer:
  vocabulary: 2048
masking:
  share: 0.25
train:
  epochs: 10
