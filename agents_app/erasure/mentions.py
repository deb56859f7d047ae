"""Removes what is stored about runs and users outside the erased trees. Each function can be called again."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.contrib import messages
from django.db.models import Q, QuerySet

from ..core.memory import CallStatus
from ..models import (
    Approval,
    Callback,
    Delivery,
    Feedback,
    LedgerLine,
    Observation,
    Revision,
    Run,
    ServedCall,
    Submission,
    ToolCall,
    Trial,
)
from ..runtime.infra.db import lock_rows, writing
from ..runtime.state import approvals

BATCH = 500
_ALREADY_SENT = {
    "location": "",
    "messages": [{"level": messages.WARNING, "text": "This form was already sent.", "is_html": False}],
}


def forget_runs(runs: QuerySet[Run]) -> None:
    """Delete the admin's history of these runs, their deliveries and their calls of `on_finish`."""
    if (log := _admin_log()) is None:
        return
    for rows in (runs, Delivery.objects.filter(run__in=runs), Callback.objects.filter(run__in=runs)):
        entries = log.filter(content_type__model=rows.model._meta.model_name)
        ids = [str(pk) for pk in rows.values_list("pk", flat=True)]
        for start in range(0, len(ids), BATCH):
            entries.filter(object_id__in=ids[start : start + BATCH]).delete()


def delete_served_calls(selected: Q) -> int:
    """A call that is still running stores its outcome with an update, which then finds no row."""
    return sum(batch.only("pk").delete()[0] for batch in _batches(ServedCall.objects.filter(selected)))


def forget_decisions(user: Any) -> int:
    """Take the user's name and notes from their decisions on other people's runs. The decisions themselves stay."""
    count = 0
    for batch in _batches(Approval.objects.filter(decided_by=user.pk)):
        with writing(Approval):
            _forget_reasons_for_denial(ToolCall.objects.filter(approvals__in=batch.filter(decision="deny")))
            count += batch.update(decided_by=None, decided_by_name="", note="")
    return count


def delete_feedback(user: Any) -> int:
    return sum(batch.delete()[0] for batch in _batches(Feedback.objects.filter(user=user.pk)))


def forget_user(user: Any) -> None:
    """Take the user from the ledger, and from the history of trials and definitions."""
    # A fold that runs meanwhile replaces lines with new ones of the same owner, which a later batch then finds.
    for lines in _batches(LedgerLine.objects.filter(owner=user.pk)):
        lines.update(owner=None)
    Trial.objects.filter(owner=user.pk).update(owner=None)
    name = user.get_username()
    for trial_id, applied in Trial.objects.filter(applied__isnull=False).values_list("pk", "applied"):
        if any(each["by"] == name for each in applied):
            _forget_applier(Trial.objects.filter(pk=trial_id), name)
    Revision.objects.filter(author=name).update(author="")
    if (log := _admin_log()) is not None:
        for entries in _batches(log.filter(user=user.pk)):
            entries.delete()


def forget_answers_to_forms() -> None:
    """Replace every stored answer, because nothing says whose it is. Each form still acts only once."""
    answered = Submission.objects.filter(answer__isnull=False).order_by("pk")
    last = ""
    while rows := list(answered.filter(pk__gt=last).values_list("pk", "answer")[:BATCH]):
        last = rows[-1][0]
        answered.filter(pk__in=[pk for pk, answer in rows if answer != _ALREADY_SENT]).update(answer=_ALREADY_SENT)


def _forget_reasons_for_denial(denied: QuerySet[ToolCall]) -> None:
    """The model was told the note, as the call's error or in a block's output. Branches and trials have copied that."""
    calls = list(denied.values_list("pk", "finished_at", "error_message"))
    if not (noted := {(at, message) for _, at, message in calls if message != approvals.DENIED}):
        return
    alike = ToolCall.objects.filter(status=CallStatus.DENIED, finished_at__in=[at for at, _ in noted])
    copies = [pk for pk, *end in alike.values_list("pk", "finished_at", "error_message") if tuple(end) in noted]
    told = ToolCall.objects.filter(Q(pk__in=copies) | Q(replay_of__in=copies))
    for step_id, message in told.filter(step__observation__isnull=False).values_list("step", "error_message"):
        output = Observation.objects.filter(step=step_id)
        for text in output.values_list("text", flat=True):
            output.update(text=text.replace(message, approvals.DENIED))
    told.update(error_message=approvals.DENIED)


def _forget_applier(trial: QuerySet[Trial], name: str) -> None:
    with writing(Trial):
        lock_rows(trial)
        for applied in trial.values_list("applied", flat=True):
            trial.update(applied=[{**each, "by": None} if each["by"] == name else each for each in applied])


def _batches(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    """Yield batches until no row matches. The caller must delete or change each, so that it stops matching."""
    while ids := list(rows.order_by().values_list("pk", flat=True)[:BATCH]):
        yield rows.model.objects.filter(pk__in=ids)


def _admin_log() -> QuerySet[Any] | None:
    """Return the admin's log of this app's rows, or None if the admin is not installed."""
    if not apps.is_installed("django.contrib.admin"):
        return None
    entries: QuerySet[Any] = apps.get_model("admin", "LogEntry").objects.filter(content_type__app_label="agents_app")
    return entries
