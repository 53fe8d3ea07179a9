"""Models that have an encoder for the input, and a decoder that writes the answer."""
