"""Internal. A box and a label for each object in an image."""
