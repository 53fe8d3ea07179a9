"""Internal. Finds the words of a context that answer a question."""
