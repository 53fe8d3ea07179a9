"""What pruning, retraining and exporting gain and lose."""
