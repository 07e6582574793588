"""Random scenarios with storms of faults, and checkers that keep their own books.

`python -m tests.storms FIRST COUNT` plays a range of seeds.
"""
