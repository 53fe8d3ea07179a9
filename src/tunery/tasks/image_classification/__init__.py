"""Internal. One label for an image."""
