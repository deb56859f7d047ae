"""Gives a run's guards what they may know about it, and keeps the record of what they did."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from uuid import UUID

from ... import conf
from ...core.guards.checker import Action, Checker
from ...core.guards.guard import Blocked, Guard, GuardContext, Place
from ...core.spec import AgentSpec
from ...definitions.compile import guards_of, has_guards, pinned_spec
from ...models import GuardAction, Run
from .policy import policy_of
from .transaction import Tree, locked

logger = logging.getLogger(__name__)


def checker_for(run: Run, guards: Sequence[Guard]) -> Checker:
    """The run need not be saved."""

    def context(place: Place, subject: str) -> GuardContext:
        user, values = policy_of(run).tool_user(), deepcopy(run.context or {})
        return GuardContext(
            place=place, subject=subject, user=user, account=run.account, about=run.about, values=values
        )

    return Checker(guards, context, lambda text: conf.secrets().redact(text))


def record(tree: Tree, run_id: UUID, actions: Iterable[Action], step: int | None = None) -> None:
    rows = [GuardAction(run_id=run_id, step=step, created_at=tree.now, **asdict(action)) for action in actions]
    if rows:
        GuardAction.objects.bulk_create(rows)


@contextmanager
def checking_start(run: Run, spec: AgentSpec) -> Iterator[Checker]:
    """Check what a new run is given. If it is blocked, no run exists to keep the record, so the log does."""
    try:
        yield checker_for(run, guards_of(spec))
    except Blocked as refusal:
        logger.warning('A start of "%s" was refused. %s', spec.name, refusal.message)
        raise


@contextmanager
def checking_person(run: Run) -> Iterator[Checker]:
    """Check what a person says to a stored run. The root's guards apply too, since the person deals with the root.

    A refusal is recorded here. Otherwise the caller records the actions, in the transaction that stores the words.
    """
    versions = [run.root.version_id, run.version_id] if run.parent_id else [run.version_id]
    specs = map(pinned_spec, filter(has_guards, versions))
    checker = checker_for(run, list(dict.fromkeys(guard for spec in specs for guard in guards_of(spec))))
    try:
        yield checker
    except Blocked:
        with locked(run.root_id) as tree:
            record(tree, run.pk, checker.actions[-1:])
        raise
