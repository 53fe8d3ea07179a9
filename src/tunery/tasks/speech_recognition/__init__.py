"""Internal. The words that are said in a recording."""
