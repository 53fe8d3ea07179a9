"""Where things are kept, with no rule about what they mean."""
