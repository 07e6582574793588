"""Quantities, durations, distributions and curves, as users write them."""
