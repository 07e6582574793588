"""The kernel: how CPU is divided, and who is killed when memory runs out."""
