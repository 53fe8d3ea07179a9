"""Slow work that must happen even if the server is killed: it is written down first, in an outbox."""
