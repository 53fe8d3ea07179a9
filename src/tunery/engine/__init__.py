"""Internal. The training loop, the fast path and model loading. It knows no particular task."""
