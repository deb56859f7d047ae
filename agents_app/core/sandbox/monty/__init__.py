"""A subset of Python that needs nothing installed and starts in milliseconds."""
