"""Deployments: what tenants ask for, the replicas that follow from it, and where requests go."""
