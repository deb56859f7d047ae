"""Trials: repeating recent runs on other backends. Each repeat is a run whose tool calls are replayed."""
