"""Training speed and memory, against Trainer and TRL."""
