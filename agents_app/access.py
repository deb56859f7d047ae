"""Who may see and do what. The API, the pages and the admin all ask here."""

from typing import Any

from django.contrib.auth.models import Group
from django.db.models import Model, Q, QuerySet

from .core.agents import AGENTS
from .core.audience import audience_of
from .core.errors import AgentsError, Forbidden, UnknownName
from .definitions import lookup
from .models import AgentDefinition, Approval, Case, CaseSet, Feedback, Run, ServedCall, Trial
from .permissions import permission
from .runtime.state import account_keys

START = "agents_app.add_run"
SEE_ALL = "agents_app.view_run"
SEE_ACCOUNT = "agents_app.view_account_runs"
STEER_ALL = "agents_app.change_run"
DECIDE = "agents_app.decide_approval"
TRY = "agents_app.add_trial"
EDIT_AGENTS = "agents_app.change_agentdefinition"


def visible_runs(user: Any) -> QuerySet[Run]:
    """Return the runs that a user may see: their own, their account's, or everyone's with `view_run`.

    All runs of a tree, and all turns of a thread, have the same owner and the same account. A chat's runs act as the
    user who chats, who must still not see inside them.
    """
    if not (user.is_authenticated and user.is_active):
        return Run.objects.none()
    if user.has_perm(SEE_ALL):
        return Run.objects.all()
    # An audit may be of a chat, so its owner does not see it.
    whose = Q(owner=user, customer="") & ~Q(shadow=Run.Shadow.AUDIT)
    if account := visible_account(user):
        whose |= account_keys.matching(account)
    # A trial's tools act as whoever started the trial, so seeing its runs also needs the right to see that trial.
    return Run.objects.filter(Q(trial=None) | Q(trial__in=visible_trials(user)), whose)


def visible_account(user: Any) -> str:
    """Return the account whose runs the user may see with `view_account_runs`, or "" if there is none."""
    return account_keys.of_user(user) if user.has_perm(SEE_ACCOUNT) else ""


def listed_runs(user: Any) -> QuerySet[Run]:
    """Return the visible runs for lists and usage figures, which leave out the runs of trials and audits."""
    return visible_runs(user).filter(trial=None).exclude(shadow=Run.Shadow.AUDIT)


def usable_runs(user: Any) -> QuerySet[Run]:
    """Return the visible runs but those of an account that the user has left, which they may not set to work again."""
    return visible_runs(user).exclude(account_keys.left_by(user))


def visible_trials(user: Any) -> QuerySet[Trial]:
    return Trial.objects.all() if user.has_perm(SEE_ALL) else Trial.objects.filter(owner=user)


def visible_cases(user: Any) -> QuerySet[Case]:
    """Return the cases of sets that a user may see. One that was made from a run is as private as that run."""
    return _open_to(user, Case.objects.filter(trial=None)) if can_view(user, CaseSet) else Case.objects.none()


def tried_cases(user: Any) -> QuerySet[Case]:
    """Return the trials' copies of cases that a user may see in a report."""
    return _open_to(user, Case.objects.filter(trial__in=visible_trials(user)))


def _open_to(user: Any, cases: QuerySet[Case]) -> QuerySet[Case]:
    if user.has_perm(SEE_ALL):
        return cases
    whose = Q(audience=Case.Audience.EVERYONE) | Q(audience=Case.Audience.OWNER, owner=user)
    return cases.filter(whose | account_keys.matching(visible_account(user)))


def usable_cases(user: Any) -> QuerySet[Case]:
    """Return the visible cases but those of an account that the user has left, which they may not set to work."""
    return visible_cases(user).exclude(account_keys.left_by(user))


def visible_served_calls(user: Any) -> QuerySet[ServedCall]:
    return ServedCall.objects.all() if user.has_perm(SEE_ALL) else ServedCall.objects.filter(owner=user)


def visible_feedback(user: Any) -> QuerySet[Feedback]:
    """Return the feedback that a user may read on runs that they see. An owner does not get staff's notes."""
    if user.has_perm(SEE_ALL):
        return Feedback.objects.all()
    whose = Q(user=user.pk)
    if account := visible_account(user):
        whose |= Q(run__account=account)
    return Feedback.objects.filter(whose)


def visible_approvals(user: Any) -> QuerySet[Approval]:
    return Approval.objects.filter(run__in=visible_runs(user))


def decidable_approvals(user: Any) -> QuerySet[Approval]:
    waiting = Approval.objects.filter(run__in=usable_runs(user), decision="")
    # A chat's questions wait for its customer. Many are never answered, and would bury what staff have to decide.
    waiting = waiting.exclude(kind=Approval.Kind.QUESTION, run__customer__gt="")
    return waiting if user.has_perm(DECIDE) else waiting.filter(kind=Approval.Kind.QUESTION, run__owner=user.pk)


def runnable_agents(user: Any) -> QuerySet[AgentDefinition]:
    if not user.has_perm(START):
        return _granted_to(user)
    return AgentDefinition.objects.exclude(pk__in=_closed_to(user))


def can_start(user: Any) -> bool:
    """Whether the user may run any agent, by `add_run` or because one is granted to their group."""
    return bool(user.has_perm(START) or _granted_to(user).exists())


def require_start(user: Any) -> None:
    if not can_start(user):
        require(user, START)


def can_choose_backend(user: Any) -> bool:
    return bool(user.has_perm(START))


def can_list_runs(user: Any) -> bool:
    """Whether the admin's runs and usage can hold anything for the user."""
    return bool(user.has_perm(SEE_ALL) or user.has_perm(SEE_ACCOUNT)) or can_start(user)


def can_see_context(user: Any) -> bool:
    """Whether the user may read a run's context. Its owner may be a customer, and the context is the server's."""
    return bool(user.has_perm(SEE_ALL))


def can_see_on_finish_error(user: Any) -> bool:
    """Whether the user may read why `on_finish` failed. The exception is the host's own, and can hold anything."""
    return bool(user.has_perm(SEE_ALL))


def require(user: Any, *permissions: str) -> None:
    """Raise Forbidden unless the user has at least one of these permissions."""
    if not any(map(user.has_perm, permissions)):
        raise Forbidden(f"This needs the permission {' or '.join(permissions)}.")


def view_permissions(model: type[Model]) -> tuple[str, str]:
    """Either of these lets a user view the model's rows in the admin."""
    return permission("view", model), permission("change", model)


def can_view(user: Any, model: type[Model]) -> bool:
    return any(map(user.has_perm, view_permissions(model)))


def require_run(user: Any, agent: str, backend: Any = None) -> None:
    """Raise Forbidden unless the user may run this agent, on the backend that they chose, if any.

    Its sub-agents are not checked, because the agent's author chose them.
    """
    require_start(user)
    if not can_run(user, agent):
        if user.has_perm(START):
            raise Forbidden(f'The agent "{agent}" is limited to groups that you are not in.')
        granted = ", ".join(_granted_to(user).values_list("name", flat=True))
        raise Forbidden(f"You may run only: {granted}. Any other agent needs the permission {START}.")
    if backend and not can_choose_backend(user):
        raise Forbidden(f"Choosing a backend needs the permission {START}. Leave it out to use the agent's own.")


def can_run(user: Any, agent: str) -> bool:
    return bool(_runnable(user, {agent}))


def chat_audience(agent: str) -> str:
    """Return the agent's `chat`: "users", "public", or "" if it has no chat or does not exist."""
    try:
        return audience_of(lookup.find_agent(agent))
    except UnknownName:
        return ""


def chat_agents() -> list[str]:
    """Return the names of the agents that have a chat, for any audience."""
    in_code = [name for name, found in AGENTS.entries.items() if any(map(audience_of, found.values()))]
    return sorted({*in_code, *AgentDefinition.objects.exclude(chat="").values_list("name", flat=True)})


def can_chat(user: Any, agent: str, audience: str) -> bool:
    """Whether the user, who may be a visitor, is in the audience. A limit to groups holds for a chat too."""
    is_admitted = user.is_active if user.is_authenticated else audience == "public"
    return bool(audience and is_admitted) and not _closed_to(user).filter(name=agent).exists()


def message_for(user: Any, error: AgentsError) -> str:
    """Return the error's message. The hint for an unknown agent names only agents that the user may run."""
    if not (isinstance(error, UnknownName) and error.kind == AGENTS.kind):
        return error.message
    return UnknownName(error.kind, error.name, _runnable(user, set(error.known))).message


def can_steer(user: Any, run: Run | Trial) -> bool:
    """Whether someone who sees the run may cancel or resume it."""
    return bool(run.owner_id == user.pk or user.has_perm(STEER_ALL))


def require_steer(user: Any, run: Run | Trial) -> None:
    if not can_steer(user, run):
        require(user, STEER_ALL)


def require_again(user: Any, run: Run, backend: Any = None) -> None:
    """Raise Forbidden unless the user may run this run's agent again, by resuming or branching."""
    require_run(user, run.agent, backend)
    account_keys.require_not_left(user, run)
    if (run.account or run.about_id or run.context) and not can_steer(user, run):
        # A branch spends the run's account, and its tools get values that the server chose for someone else.
        raise Forbidden(
            "This run is someone else's and has an account, an object or a context, "
            f"so this needs the permission {STEER_ALL}."
        )
    if not (user.has_perm(STEER_ALL) or run.agent in AGENTS or AgentDefinition.objects.filter(name=run.agent).exists()):
        # The agent's row is gone, and with it the list of groups that were allowed to run it.
        raise Forbidden(
            f'The agent "{run.agent}" has been renamed or deleted, so this needs the permission {STEER_ALL}.'
        )


def require_resume(user: Any, run: Run) -> None:
    require_again(user, run)
    require_steer(user, run)


def can_decide(user: Any, approval: Approval) -> bool:
    """Whether a user who can see the run may decide. A run's owner may answer its questions without any permission."""
    own_question = approval.kind == Approval.Kind.QUESTION and approval.run.owner_id == user.pk
    return bool(own_question or user.has_perm(DECIDE)) and not account_keys.has_left(user, approval.run)


def require_decide(user: Any, approval: Approval) -> None:
    account_keys.require_not_left(user, approval.run)
    if not can_decide(user, approval):
        require(user, DECIDE)


def _runnable(user: Any, names: set[str]) -> set[str]:
    """Return those of the names that the user may run. An agent that is written in Python need not have a row."""
    if user.has_perm(START):
        return names - set(_closed_to(user).values_list("name", flat=True))
    return names & set(_granted_to(user).values_list("name", flat=True))


def _closed_to(user: Any) -> QuerySet[AgentDefinition]:
    restricted = AgentDefinition.objects.filter(is_restricted=True)
    if getattr(user, "is_superuser", False):
        return restricted.none()
    return restricted.exclude(groups__in=_groups(user)).exclude(granted_groups__in=_groups(user))


def _granted_to(user: Any) -> QuerySet[AgentDefinition]:
    grants = AgentDefinition.granted_groups.through.objects.filter(group__in=_groups(user))
    return AgentDefinition.objects.filter(pk__in=grants.values("agentdefinition"))


def _groups(user: Any) -> QuerySet[Group]:
    # A host's user model need not have Django's groups.
    groups: Any = getattr(user, "groups", None)
    found: QuerySet[Group] = (
        groups.all() if user.is_active and getattr(groups, "model", None) is Group else Group.objects.none()
    )
    return found
