"""Tells whether a definition has changed since someone read it, and who changed it."""

from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.apps import apps
from django.db import models
from django.utils.crypto import salted_hmac

from ..models import AgentDefinition

THROUGH_THE_API = "Changed through the API"
_NO_CHANGE = ("", "[]", "Tried it.")
_PUT_BACK = "Put the cascade back in use"
_LATEST = 50


@dataclass(frozen=True)
class Edit:
    author: str
    """Empty if it is not known, as for a management command."""
    at: datetime
    note: str


def stamp_of(row: models.Model, *more: Any) -> str:
    """Return a digest of the stored row, with its links and delegations, and of `more`.

    It comes from the values, so it notices a change by any route. It is keyed, so that it confirms no guess at them.
    """
    state = [list(type(row)._default_manager.filter(pk=row.pk).values_list()), *more]
    for relation in row._meta.many_to_many:
        state.append(list(getattr(row, relation.name).order_by("pk").values_list("pk", flat=True)))
    if isinstance(row, AgentDefinition):
        state.append(list(row.delegations.values_list()))
    return salted_hmac(__name__, repr(state), algorithm="sha256").hexdigest()[:32]


def lock(row: models.Model) -> None:
    """Hold the row until the transaction ends, also against code that writes it without `dependents.protected`."""
    list(type(row)._default_manager.select_for_update().filter(pk=row.pk).values_list("pk"))


def edits_since(model: type[models.Model], pk: Any, since: datetime) -> list[Edit]:
    """Return each author's last recorded edit of a row, oldest first. The row may have been deleted."""
    edits = sorted([*_logged(model, pk, since), *_revised(model, pk, since)], key=lambda edit: edit.at)
    return sorted({edit.author: edit for edit in edits}.values(), key=lambda edit: edit.at)


def log_api_write(user: Any, row: models.Model, method: str) -> None:
    """Add a write through the API to the admin's history of the row, if the admin is installed."""
    notes = {"POST": "Added through the API", "DELETE": "Deleted through the API"}
    _log(user, row, method, notes.get(method, THROUGH_THE_API))


def log_put_back(user: Any, row: models.Model, agent: str) -> None:
    _log(user, row, "PATCH", f'{_PUT_BACK} for "{agent}".')


def _log(user: Any, row: models.Model, method: str, note: str) -> None:
    if not apps.is_installed("django.contrib.admin"):
        return
    from django.contrib.admin.models import ADDITION, CHANGE, DELETION, LogEntry

    flag = {"POST": ADDITION, "DELETE": DELETION}.get(method, CHANGE)
    LogEntry.objects.log_actions(user.pk, [row], flag, note)


def _logged(model: type[models.Model], pk: Any, since: datetime) -> list[Edit]:
    from django.contrib.admin.models import LogEntry

    entries = LogEntry.objects.filter(
        content_type__app_label=model._meta.app_label,
        content_type__model=model._meta.model_name,
        object_id=str(pk),
        action_time__gt=since,
    ).exclude(change_message__startswith=_PUT_BACK)
    return [
        # The stock admin's own notes are JSON, and only list the fields.
        Edit(entry.user.get_username(), entry.action_time, "" if note.startswith("[") else note.rstrip("."))
        for entry in entries.select_related("user")[:_LATEST]
        if (note := entry.change_message) not in _NO_CHANGE or entry.is_deletion()
    ]


def _revised(model: type[models.Model], pk: Any, since: datetime) -> list[Edit]:
    """Return the revisions that changed the agent itself, and not only a tool or a backend that it shares."""
    if model is not AgentDefinition or not (agent := AgentDefinition.objects.filter(pk=pk).first()):
        return []
    newer = min(agent.revisions.filter(created_at__gt=since).count(), _LATEST)
    revisions = list(agent.revisions.all()[: newer + 1])
    return [
        Edit(revision.author, revision.created_at, revision.note)
        for revision, before in pairwise(revisions)
        # One without a note only caught up with an earlier change, whose author and time are not known.
        if revision.note and revision.entry != before.entry
    ]
