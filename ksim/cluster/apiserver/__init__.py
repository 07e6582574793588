"""What the API server decides: admission, and eviction under disruption budgets."""
