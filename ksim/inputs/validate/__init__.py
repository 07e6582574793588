"""Trees to models, with warnings of what ksim would pass over."""
