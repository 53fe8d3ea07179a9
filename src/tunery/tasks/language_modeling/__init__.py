"""Predicting the next token of any text."""
