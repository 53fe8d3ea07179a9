"""Internal. Which settings to try next, and which trials go on. Nothing here trains or reads data."""
