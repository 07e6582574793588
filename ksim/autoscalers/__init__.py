"""What adds and removes nodes."""
