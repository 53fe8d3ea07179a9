"""Internal. What the engine does otherwise for a model that sees."""
