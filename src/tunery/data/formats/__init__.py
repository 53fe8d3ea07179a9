"""One module per way of storing rows. None of them builds the records of a task."""
