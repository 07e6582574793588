"""Later input over earlier: merging, `--set` and patches."""
