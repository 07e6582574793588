"""Kubernetes objects, with the API server's defaulting and validation."""
