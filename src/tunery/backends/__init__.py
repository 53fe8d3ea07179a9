"""Internal. Ways to start an attempt's worker. They know nothing of jobs or of the database."""
