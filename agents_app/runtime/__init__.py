"""The only code that changes a run."""
