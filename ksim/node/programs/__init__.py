"""What runs in the containers: the behaviours that match, progress, checkpoints and gangs."""
