"""Talks to model providers. Start reading at `model`."""
