"""tunery's searches beside Trainer's, at equal wall time."""
