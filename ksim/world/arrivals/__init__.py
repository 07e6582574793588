"""Streams of new pods and Jobs, drawn at random or replayed from a trace."""
