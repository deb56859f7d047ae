"""A ready-to-run project around `agents_app`."""

from .celery import app as celery_app

__all__ = ["celery_app"]
