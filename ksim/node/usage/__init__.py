"""The record of what containers used, and the sums over it."""
