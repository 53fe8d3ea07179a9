"""What the trained models score, against plain transformers scripts and known figures."""
