"""Agents, models and tools in plain Python: nothing here imports Django, Celery or DRF."""
