"""What happens to the cluster: arrivals, failures, an operator's commands, and the cloud."""
