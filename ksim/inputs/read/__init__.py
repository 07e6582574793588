"""Bytes to trees, each part with its place in its file."""
