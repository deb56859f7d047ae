"""Who may see and do what. The API, the pages and the admin all ask here."""

from typing import Any

from django.db.models import QuerySet

from .models import Approval, Run

START = "agents_app.add_run"
SEE_ALL = "agents_app.view_run"
STEER_ALL = "agents_app.change_run"
DECIDE = "agents_app.decide_approval"


def visible_runs(user: Any) -> QuerySet[Run]:
    """The one rule: people see their own runs, and everyone's with the permission. A child has its root's owner."""
    if not (user.is_authenticated and user.is_active):
        return Run.objects.none()
    return Run.objects.all() if user.has_perm(SEE_ALL) else Run.objects.filter(owner=user)


def visible_approvals(user: Any) -> QuerySet[Approval]:
    return Approval.objects.filter(run__in=visible_runs(user))


def can_steer(user: Any, run: Run) -> bool:
    """Whether someone who sees the run may cancel or resume it."""
    return bool(run.owner_id == user.pk or user.has_perm(STEER_ALL))


def can_decide(user: Any, approval: Approval) -> bool:
    """Whether someone who sees the run may decide. A question is put to the run's owner, who needs no permission."""
    own_question = approval.kind == Approval.Kind.QUESTION and approval.run.owner_id == user.pk
    return bool(own_question or user.has_perm(DECIDE))
