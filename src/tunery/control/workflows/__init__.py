"""Workflows on a server. Each task is a job, and its inputs make it wait for the others."""
