"""Stores feedback on a run."""

from typing import Any

from ...models import Feedback, Run


def rate(run: Run, score: int, *, note: str, correction: Any, user: Any, rater: str) -> Feedback:
    """Replace this rater's feedback on the run."""
    values = {"user": user, "score": score, "note": note, "correction": correction}
    return Feedback.objects.update_or_create(run=run, rater=rater, defaults=values)[0]
