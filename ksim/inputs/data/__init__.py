"""The tables and series that a Scenario names."""
