"""Who may see and do what. The API, the pages and the admin all ask here."""

from typing import Any

from django.contrib.auth.models import Group
from django.db.models import Model, Q, QuerySet

from .core.agents import AGENTS
from .core.errors import Forbidden
from .models import AgentDefinition, Approval, Run, Trial

START = "agents_app.add_run"
SEE_ALL = "agents_app.view_run"
STEER_ALL = "agents_app.change_run"
DECIDE = "agents_app.decide_approval"
TRY = "agents_app.add_trial"
EDIT_AGENTS = "agents_app.change_agentdefinition"


def visible_runs(user: Any) -> QuerySet[Run]:
    """The one rule: people see their own runs, and everyone's with the permission. A child has its root's owner."""
    if not (user.is_authenticated and user.is_active):
        return Run.objects.none()
    if user.has_perm(SEE_ALL):
        return Run.objects.all()
    # A trial's live calls are made as whoever started it, so its runs take the right to see the trial too.
    return Run.objects.filter(Q(trial=None) | Q(trial__in=visible_trials(user)), owner=user)


def listed_runs(user: Any) -> QuerySet[Run]:
    """For lists and figures, which leave trials out."""
    return visible_runs(user).filter(trial=None)


def visible_trials(user: Any) -> QuerySet[Trial]:
    return Trial.objects.all() if user.has_perm(SEE_ALL) else Trial.objects.filter(owner=user)


def visible_approvals(user: Any) -> QuerySet[Approval]:
    return Approval.objects.filter(run__in=visible_runs(user))


def decidable_approvals(user: Any) -> QuerySet[Approval]:
    waiting = visible_approvals(user).filter(decision="")
    return waiting if user.has_perm(DECIDE) else waiting.filter(kind=Approval.Kind.QUESTION, run__owner=user.pk)


def runnable_agents(user: Any) -> QuerySet[AgentDefinition]:
    if not user.has_perm(START):
        return AgentDefinition.objects.none()
    return AgentDefinition.objects.exclude(pk__in=_closed_to(user))


def require(user: Any, *permissions: str) -> None:
    """Raise unless the user has one of these."""
    if not any(map(user.has_perm, permissions)):
        raise Forbidden(f"This needs the permission {' or '.join(permissions)}.")


def permission(action: str, model: type[Model]) -> str:
    return f"agents_app.{action}_{model._meta.model_name}"


def view_permissions(model: type[Model]) -> tuple[str, str]:
    """Either of these lets a user view the model's rows in the admin."""
    return permission("view", model), permission("change", model)


def can_view(user: Any, model: type[Model]) -> bool:
    return any(map(user.has_perm, view_permissions(model)))


def require_run(user: Any, agent: str) -> None:
    """For anything that sets an agent to work. Its sub-agents are its author's choice, and are not checked."""
    require(user, START)
    if not can_run(user, agent):
        raise Forbidden(f'The agent "{agent}" is limited to groups that you are not in.')


def can_run(user: Any, agent: str) -> bool:
    return bool(user.has_perm(START)) and agent not in _closed_to(user).values_list("name", flat=True)


def can_steer(user: Any, run: Run | Trial) -> bool:
    """Whether someone who sees the run may cancel or resume it."""
    return bool(run.owner_id == user.pk or user.has_perm(STEER_ALL))


def require_steer(user: Any, run: Run | Trial) -> None:
    if not can_steer(user, run):
        require(user, STEER_ALL)


def require_again(user: Any, run: Run) -> None:
    """For setting a run's pinned agent to work once more."""
    require_run(user, run.agent)
    if not (user.has_perm(STEER_ALL) or run.agent in AGENTS or AgentDefinition.objects.filter(name=run.agent).exists()):
        # Who was allowed to run it can no longer be told.
        raise Forbidden(
            f'The agent "{run.agent}" has been renamed or deleted, so this needs the permission {STEER_ALL}.'
        )


def require_resume(user: Any, run: Run) -> None:
    require_again(user, run)
    require_steer(user, run)


def can_decide(user: Any, approval: Approval) -> bool:
    """Whether someone who sees the run may decide. A question is put to the run's owner, who needs no permission."""
    own_question = approval.kind == Approval.Kind.QUESTION and approval.run.owner_id == user.pk
    return bool(own_question or user.has_perm(DECIDE))


def require_decide(user: Any, approval: Approval) -> None:
    if not can_decide(user, approval):
        require(user, DECIDE)


def _closed_to(user: Any) -> QuerySet[AgentDefinition]:
    restricted = AgentDefinition.objects.filter(is_restricted=True)
    if getattr(user, "is_superuser", False):
        return restricted.none()
    # A host's user model need not have Django's groups.
    groups: Any = getattr(user, "groups", None)
    return restricted.exclude(groups__in=groups.all()) if getattr(groups, "model", None) is Group else restricted
