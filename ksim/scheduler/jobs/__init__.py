"""Job policies, which see whole jobs and say which of them run. Start at `policy.py`."""
