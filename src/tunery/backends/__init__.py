"""Internal. Ways to start jobs' workers and deployments' replicas. They know nothing of the database."""
