"""What the REST API takes and gives. The server, its workers and the client all use these."""
