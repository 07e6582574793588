"""Damages a sample of each kind of input. Loading it must give a Scenario or an InputError.

`python -m tests.fuzz SECONDS` gives each parser that much CPU time.
"""
