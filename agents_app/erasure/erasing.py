"""`runs.erase`: checks the selector, and takes the steps of an erasure in order."""

import re
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.contrib.auth import get_user_model
from django.db import connection, transaction
from django.db.models import Q

from ..core.errors import InvalidRequest, shorten
from ..models import Trial
from ..runtime.control.erase import erase_trees
from ..runtime.history import conversations, erased_files
from ..runtime.state import account_keys
from . import cases, mentions


@dataclass(frozen=True, kw_only=True)
class Erased:
    """What one erasure removed."""

    runs: int = 0
    """With sub-agents' runs, branches and the runs of trials."""
    cancelled: int = 0
    """The trees among them that were unfinished."""
    files: int = 0
    trial_cases: int = 0
    cases: int = 0
    """Saved cases, and trials' copies of them."""
    corrections: int = 0
    """Saved cases of other people's runs that lost the user's correction."""
    deliveries: int = 0
    served_calls: int = 0
    decisions: int = 0
    """The user's decisions on other people's runs, which lost their name and note."""
    feedback: int = 0
    """The user's ratings of other people's runs."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    roots: Q
    cases: Q
    origin: tuple[str, str] | None = None
    """The key and the value that a case has in `branched_from` if it was made from a branch of these runs."""
    served_calls: Q | None = None
    user: Any = None


def select(*, user: Any = None, account: Any = None, thread: Any = None) -> Selection:
    """Refuse an empty selector, which would match all the runs that have no owner, account or thread."""
    if sum(each is not None for each in (user, account, thread)) != 1:
        raise InvalidRequest("Say whose content to erase: give exactly one of user, account and thread, and not None.")
    if user is not None:
        if not isinstance(user, get_user_model()) or user.pk is None or user._state.adding:
            raise InvalidRequest(
                f"Only a saved user can be erased, not {shorten(repr(user), 60)}. Give the user itself, not a name or "
                "an id, and do so before you delete it."
            )
        # The tools of a trial's runs act as whoever started the trial, so their results are that user's too.
        tried = Q(trial__in=Trial.objects.filter(owner=user.pk))
        whose, copies = Q(owner=user.pk) | tried, Q(corrected_by=user.pk, case_set=None)
        origin = ("owner", str(user.pk))
        return Selection(roots=whose, cases=whose | copies, origin=origin, served_calls=Q(owner=user.pk), user=user)
    if account is not None:
        if not (key := account_keys.read(account)):
            raise InvalidRequest('The account to erase is empty. Give its key, such as "org:7".')
        of_account = account_keys.matching(key)
        return Selection(roots=of_account, cases=of_account, served_calls=of_account)
    if not (isinstance(thread, str | UUID) or type(thread) is int) or not re.fullmatch(
        conversations.THREAD_ID, str(thread)
    ):
        raise InvalidRequest(
            f"The thread to erase must be an id such as a root run's `thread`, not {shorten(repr(thread), 60)}."
        )
    of_thread = Q(thread=str(thread))
    return Selection(roots=of_thread, cases=of_thread, origin=("thread", str(thread)))


def erase(selection: Selection) -> Erased:
    user = selection.user
    if user is not None:
        running = Trial.objects.filter(owner=user.pk, status=Trial.Status.RUNNING)
        running.update(status=Trial.Status.CANCELLED, due_at=None)
    counts = erase_trees(selection.roots, mentions.forget_runs)
    # After the runs, so that nobody can make another case from one of them.
    counts.update(cases.erase(selection.cases, selection.origin))
    if selection.served_calls is not None:
        counts["served_calls"] = mentions.delete_served_calls(selection.served_calls)
    if user is not None:
        counts["decisions"] = mentions.forget_decisions(user)
        counts["feedback"] = mentions.delete_feedback(user)
        counts["corrections"] = cases.forget_corrections(user)
        mentions.forget_user(user)
    mentions.forget_answers_to_forms()
    # An error must not escape from the caller's commit, where it would skip their own callbacks.
    transaction.on_commit(erased_files.delete_marked, robust=connection.in_atomic_block)
    return Erased(**counts)
