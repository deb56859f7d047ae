"""What a caller can do to a run: start, cancel, resume, branch, wait for it, or delete it."""
