"""Database, thread and broker helpers, which know none of the rules for a run."""
