"""Which nodes Karpenter gives up of its own accord, and when."""
