"""Runs a workflow's steps: each by itself, wherever it is, and all of them on this machine."""
