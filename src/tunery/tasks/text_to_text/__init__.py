"""Internal. A text that is written from another: a summary, a translation, or prose from data."""
