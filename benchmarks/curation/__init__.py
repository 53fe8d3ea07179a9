"""Curation: how many copies it finds, its speed beside datatrove, and how it grows."""
