"""The Scenario: what Kubernetes objects cannot say."""
