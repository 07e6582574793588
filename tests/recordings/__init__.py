"""What Kubernetes 1.34.3 itself did, and the means to ask it again: see `python -m tests.recordings -h`."""
