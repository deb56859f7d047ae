"""Turns the files that people send into what a model can read."""
