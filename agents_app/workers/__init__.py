"""The places where runs are executed, and the sweep that recovers stalled ones."""
