"""A result on disk. It is whole or it is not there, and nothing else in its folder is ever lost."""
