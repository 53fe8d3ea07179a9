"""What the tasks that generate text share."""
