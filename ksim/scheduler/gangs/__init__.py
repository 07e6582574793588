"""Who belongs to a gang, and whether it fits as a whole."""
