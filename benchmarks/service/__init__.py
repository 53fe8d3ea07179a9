"""What the server costs, and what it survives."""
