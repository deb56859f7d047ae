"""Saved cases: their files, making them from runs, and matching an answer with the expected one."""
