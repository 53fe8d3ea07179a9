"""Runs a workflow's command with a view of the file system of its own."""
