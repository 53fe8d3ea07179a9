"""Internal. A tag for each word, scored on whole entities."""
