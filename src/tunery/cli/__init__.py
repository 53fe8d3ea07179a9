"""Internal. The command line: words for people, and no logic."""
