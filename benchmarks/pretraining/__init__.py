"""A small GPT from nothing, beside transformers' Trainer."""
