"""Finds, checks, pins, imports and exports agents, tools and backends. Nothing here changes a run."""
