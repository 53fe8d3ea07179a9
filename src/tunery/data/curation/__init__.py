"""Curation: rows are examined in chunks on many cores, judged together, and written in order."""
