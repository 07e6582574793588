"""The state of the cluster at this instant, and the verbs that change it."""
