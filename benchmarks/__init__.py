"""Benchmarks that run tunery beside Trainer and TRL. They are not part of the installed package."""
