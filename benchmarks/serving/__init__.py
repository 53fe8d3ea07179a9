"""`tunery serve` under load, beside Triton and transformers."""
