"""Whether a pod fits on a node: the one answer for the cycle, preemption, gangs, autoscalers and explain."""
