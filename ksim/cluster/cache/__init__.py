"""Indexes of the state, kept up to date by its verbs."""
