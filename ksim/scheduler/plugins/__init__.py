"""The built-in plugins, one file for each of upstream's."""
