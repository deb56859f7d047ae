"""The chat for a host's customers."""
