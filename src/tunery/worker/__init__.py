"""Internal. Runs one attempt of a job. It speaks HTTP to the server, and never sees the database."""
