"""Time, work queues, keyed draws and compiled loops. Nothing here knows of Kubernetes."""
