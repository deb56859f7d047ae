"""Tools written in Python, their results, and the built-in ones."""
