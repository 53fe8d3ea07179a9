"""Internal. Joins a `CustomTask` to the two halves of the task that it is like."""
