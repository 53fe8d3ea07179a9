"""What `train` and `plan` do besides for a corpus: a new model, its tokenizer, and sample text."""
