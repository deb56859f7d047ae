"""The parts that have targets, or that compare this app with others. `make bench ARGS=speed` runs them all."""
