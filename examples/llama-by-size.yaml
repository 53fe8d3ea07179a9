# Only a size. `tunery plan corpus.jsonl --spec examples/llama-by-size.yaml` shows what is made of it.
# In place of parameters, or beside them, `time: 30m` fits the run to half an hour.
architecture:
  family: llama
  parameters: 10M
