"""Reads a workflow's file: its template, its YAML and the local files that it names."""

from tunery.workflow_files.describing import describe
from tunery.workflow_files.reading import WorkflowFile, read_workflow
from tunery.workflow_files.scalars import parse_values

__all__ = ["WorkflowFile", "describe", "parse_values", "read_workflow"]
