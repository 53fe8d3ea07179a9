"""Internal. Writes a model in each export format, and holds the gate that every export must pass."""
