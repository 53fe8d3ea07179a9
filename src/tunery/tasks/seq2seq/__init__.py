"""What the tasks share whose model has an encoder and a decoder."""
