"""One module per task: which columns it needs, and how a row becomes its record."""
