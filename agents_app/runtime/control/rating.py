"""Stores feedback on a run."""

from typing import Any

from ...core.errors import InvalidRequest, shorten
from ...core.jsonvalues import clean, dumps, jsonable
from ...models import Feedback, Run
from ..state import guarding, visitors
from ..state.transaction import locked

LONGEST_NOTE = 10_000
LONGEST_CORRECTION = 100_000


def rate(run: Run, score: Any, *, note: Any, correction: Any, user: Any, rater: str | None = None) -> Feedback:
    """Replace this rater's feedback on the run. By default the rater is the user, or else the site."""
    if type(score) is not int or score not in (1, -1):
        raise InvalidRequest(f"The score must be 1 (good) or -1 (bad), not {shorten(repr(score), 40)}.")
    note, correction = _read_note(note), _read_correction(correction)
    user = user if getattr(user, "is_authenticated", False) else None
    if rater is None:
        rater = f"user:{user.pk}" if user else ""
    actions = []
    if note:  # A bare score needs no guards, so it works in a process that lacks their code.
        if rater == Feedback.CUSTOMER:
            visitors.admit_words(run)
        with guarding.checking_person(run) as checker:
            note, actions = checker.check_text("note", note), checker.actions
    # The lock makes ratings take turns, and keeps an erasure from deleting the run under this one.
    with locked(run.root_id) as tree:
        guarding.record(tree, run.pk, actions)
        values = {"user": user, "score": score, "note": note, "correction": correction}
        return Feedback.objects.update_or_create(run=run, rater=rater, defaults=values)[0]


def _read_note(note: Any) -> str:
    if not isinstance(note, str | None):
        raise InvalidRequest(f"The note must be text, not {shorten(repr(note), 40)}.")
    if note and len(note) > LONGEST_NOTE:
        raise InvalidRequest(f"The note may have at most {LONGEST_NOTE:,} characters, and has {len(note):,}.")
    return clean((note or "").strip())


def _read_correction(correction: Any) -> Any:
    try:
        value = jsonable(correction)
    except ValueError as error:
        raise InvalidRequest(f"The correction cannot be stored: {error}.") from None
    if len(value if isinstance(value, str) else dumps(value)) > LONGEST_CORRECTION:
        raise InvalidRequest(f"The correction may have at most {LONGEST_CORRECTION:,} characters.")
    return None if value == "" else value
