"""Runs attempts as Jobs, and deployments as Deployments or StatefulSets, in one namespace."""
