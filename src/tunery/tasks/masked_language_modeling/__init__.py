"""Predicting hidden tokens from both sides."""
