"""The commit between two operations, which records the last one's outcome and the intent of the next."""
