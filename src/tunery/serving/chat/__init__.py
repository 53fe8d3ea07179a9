"""Writes many replies at once, for models that generate."""
