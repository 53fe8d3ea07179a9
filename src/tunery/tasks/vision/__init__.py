"""Internal. What the three image tasks share."""
