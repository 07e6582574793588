"""The HTML report of a result or a study."""
