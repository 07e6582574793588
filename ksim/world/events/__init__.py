"""The Scenario's events: failures, and what an operator does."""
