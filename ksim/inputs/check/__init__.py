"""Checks of the input as a whole."""
