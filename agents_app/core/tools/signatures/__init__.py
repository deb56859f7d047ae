"""Reading the signature of a Python callable, at run time and for type checkers."""
