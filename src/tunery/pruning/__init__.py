"""Internal. Removes layers, feed-forward channels and attention heads from a model."""
