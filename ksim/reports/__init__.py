"""The HTML report of a run, a study, a check or right-sizing advice."""
