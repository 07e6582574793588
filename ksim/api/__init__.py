"""What users write: Kubernetes objects and the Scenario, as frozen, validated models."""
