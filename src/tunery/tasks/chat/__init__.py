"""Internal. The next reply in a conversation."""
