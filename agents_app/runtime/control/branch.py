"""Starts a new run from part of another run's history."""

from typing import Any
from uuid import uuid4

from django.db import IntegrityError

from ...core.backend import Backend
from ...core.budget import Budget
from ...core.errors import Conflict, InvalidRequest
from ...definitions import lookup, pinning
from ...models import Run, Step
from ..history import conversations
from ..state import guarding, journal
from ..state.account_limits import standing
from ..state.policy import policy_of
from ..state.transaction import Tree
from ..tracing import identity
from . import start
from .scope import Scope

_LOST_VARIABLES = "The interpreter was restarted, so the variables of earlier blocks are gone."


def branch_run(origin: Run, step: Any, *, user: Any, backend: Any, latest: bool, note: str) -> Run:
    steps = _shared_steps(origin, step)
    owner = user if getattr(user, "is_authenticated", False) else None
    start.check_active_run_limit(owner)
    standing.check_not_spent(origin.account)
    start.check_active(origin.agent)
    chosen, name = lookup.find_backend(backend) if backend else (Backend.build(origin.backend), origin.backend_name)
    asked = conversations.follow_up_options(origin)["budget"]
    limits = Budget.parse(asked) if asked else None
    is_chosen = bool(backend) or pinning.has_chosen_backend(origin)
    if latest:
        source = lookup.find_agent(origin.agent)
        if not is_chosen:
            chosen, name = lookup.backend_for(source)
        pinned = pinning.pin(source, chosen, limits, origin.account)
    else:
        pinned = pinning.reuse_pins(origin, chosen, limits)
    pinning.note_default(pinned.pins, is_default=chosen.overrides and not is_chosen)
    spec = pinned.specs[origin.agent]
    inputs = start.check_inputs(spec, origin.task, origin.inputs)
    scope = Scope.of_branch(origin, owner)
    scope.check_serves(pinned.specs.values())
    run = start.build_run(spec, chosen, pinned.pins, origin.task, inputs, scope, backend_name=name, owner=owner)
    run.origin, run.origin_step, run.files = origin, len(steps), origin.files
    # Treat the copied steps as if the run were resumed after them. They count against no limit and do not run again.
    run.resumed_after = len(steps)
    with guarding.checking_start(run, spec) as checker:
        run.resume_note = checker.check_text("note", note.strip())
    if any(each.code for each in steps):
        run.resume_note = f"{_LOST_VARIABLES} {run.resume_note}".strip()
    run.thread, run.turn, run.priority = str(uuid4()), 1, origin.priority
    identity.begin(run)
    # Drop the reasoning if the agent changed. Some providers bind it to the original instructions and tools.
    keep_reasoning = run.version_id == origin.version_id

    def fill(tree: Tree) -> None:
        journal.copy_steps(tree, tree.root, steps[1:], keep_reasoning=keep_reasoning)
        guarding.record(tree, run.pk, checker.actions)

    try:
        return start.create_root(run, pinned, limits, fill)
    except IntegrityError:
        if Run.objects.filter(pk=origin.pk).exists():
            raise
        raise Conflict("The run has just been deleted, so it cannot be branched.") from None


def _shared_steps(origin: Run, step: Any) -> list[Step]:
    if not origin.is_finished:
        raise Conflict(f"Only a run that has ended can be branched, and this one is {origin.status}.")
    if refusal := policy_of(origin).branch_refusal:
        raise Conflict(refusal)
    steps = journal.read_steps(origin)
    if type(step) is not int or not 1 <= step <= len(steps):
        raise InvalidRequest(f"The step must be a number from 1 to {len(steps)}.")
    return [each for each in steps[:step] if each.kind != Step.Kind.FINAL_ANSWER]
