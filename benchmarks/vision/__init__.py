"""The image tasks, on the public data sets."""
