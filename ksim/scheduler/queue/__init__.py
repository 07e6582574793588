"""The pods that wait, and when each is worth trying again."""
