"""Trying other backends on recent runs. Each case is an ordinary run, whose calls are answered from the record."""
