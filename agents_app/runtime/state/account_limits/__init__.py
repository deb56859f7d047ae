"""Limits on what an account may spend in a day or a month, across all its run trees."""
