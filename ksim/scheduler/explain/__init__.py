"""Why a pod is Pending, or why it got its node."""
