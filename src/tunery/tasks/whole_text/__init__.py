"""What the tasks share whose model gives one row of outputs for a text, or for a pair of texts."""
