"""Stops a deleted user's runs and trials, whose tools would otherwise go on with no user to act as."""

from contextlib import suppress
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model, Q
from django.db.models.signals import post_delete, pre_delete

from ..models import Run, Trial
from ..runtime.control import cancel_resume
from ..runtime.infra.db import lock_rows

_UNFINISHED = "_agents_unfinished_runs"


def install() -> None:
    # A receiver for all senders would switch off Django's fast deletes for every model of the host.
    for model in apps.get_models():
        if model._meta.concrete_model is get_user_model()._meta.concrete_model:
            pre_delete.connect(_hold_runs, model)
            post_delete.connect(_cancel_runs, model)


def _hold_runs(instance: Model, using: str, **_: Any) -> None:
    """Lock the user's trees, so that no worker adds a row that refers to the user and fails the deletion."""
    if using != DEFAULT_DB_ALIAS:
        return
    trials = Trial.objects.filter(owner=instance.pk)
    roots = Run.objects.filter(Q(owner=instance.pk) | Q(trial__in=trials), parent=None)
    # In the order in which a worker locks them. The user's row then keeps new runs out.
    lock_rows(roots)
    trials.filter(status=Trial.Status.RUNNING).update(status=Trial.Status.CANCELLED, due_at=None)
    lock_rows(type(instance)._base_manager.filter(pk=instance.pk), for_deletion=True)
    # In someone else's trial, the tools act as that person.
    acting = roots.filter(Q(trial=None) | Q(trial__in=trials))
    acting.update(owner_was_deleted=True)
    # Latest turn first, because the end of a turn wakes the next.
    setattr(instance, _UNFINISHED, list(acting.filter(finished_at=None).order_by("-turn").only("root")))


def _cancel_runs(instance: Model, **_: Any) -> None:
    """This waits until the host's `pre_delete` receivers have run. One may erase the runs, and then nobody is told."""
    for run in vars(instance).pop(_UNFINISHED, ()):
        with suppress(Run.DoesNotExist):
            cancel_resume.cancel(run)
