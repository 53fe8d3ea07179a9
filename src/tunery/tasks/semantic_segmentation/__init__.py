"""Internal. A label for each pixel of an image."""
