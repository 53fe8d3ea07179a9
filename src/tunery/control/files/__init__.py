"""Datasets, models and the files of jobs."""
