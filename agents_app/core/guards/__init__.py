"""Guards, which check what goes into a run, what its tools return and what it answers."""
