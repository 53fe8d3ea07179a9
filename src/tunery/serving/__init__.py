"""Internal. The inference server of `tunery serve`."""
