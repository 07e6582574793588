"""Preemption: what a policy sees, the policies, and carrying out their answers."""
