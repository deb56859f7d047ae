"""Starts a root run on request. Delegations, branches and trials create their runs with its helpers."""

import hashlib
import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from django.db import IntegrityError, connection
from django.db.models.functions import Now

from ... import conf
from ...core.agents import MultiStepAgent
from ...core.backend import Backend
from ...core.budget import Budget
from ...core.errors import Conflict, InvalidRequest, TooMany, shorten, suggest
from ...core.guards.checker import Action, Checker
from ...core.jsonvalues import JSONObject, dumps, jsonable
from ...core.priority import PRIORITIES
from ...core.schemas import problems
from ...core.spec import AgentSpec
from ...definitions import instructions, lookup, model_selection, pinning
from ...definitions.compile import agent_class
from ...definitions.instructions.values import template_values
from ...models import AgentDefinition, Allowance, Attachment, Run, Step
from ...models.runs import VISITOR
from ..history import attachments, conversations, working_folder
from ..history.guarded_files import check_file
from ..infra import wakeups
from ..infra.db import short_transaction
from ..state import budgets, fair_order, guarding, journal, ledger, run_states
from ..state.account_limits import standing
from ..state.policy import policy_of
from ..state.transaction import PAYLOADS, Tree, locked
from ..state.visitors import Visitors
from ..tracing import identity as trace_identity
from . import host_transaction
from .scope import Scope

MAX_REQUEST_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class ChatMessage:
    """Marks a run as the reply to one message of a customer."""

    customer: str
    key: str


@conf.cached()
def start_run(
    agent: str | type[MultiStepAgent],
    task: str,
    *,
    user: Any,
    inputs: Any,
    backend: Any,
    budget: Any,
    idempotency_key: str | None,
    thread: Any,
    files: Any,
    priority: Any,
    account: Any,
    about: Any,
    context: Any,
    message: ChatMessage | None,
) -> Run:
    """Validate the request, pin its agents, and queue a root run. A repeated idempotency key returns the first run."""
    task, inputs = read_request(task, inputs)
    limits = None if budget is None else Budget.parse(budget, "budget")
    if priority not in (None, *PRIORITIES):
        raise InvalidRequest(f'Unknown priority "{shorten(str(priority), 40)}". {suggest(priority, PRIORITIES)}')
    owner = user if getattr(user, "is_authenticated", False) else None
    scope = Scope.read(owner, account, about, context, thread, message.customer if message else "")
    uploads = _admit_files(files, agent, scope)
    # A repeat that names no account also matches a run from before the user had one.
    accounts = {scope.account, ""} if account is None else {scope.account}
    identity: dict[str, Any] = {}
    if message:
        # No caller's key gives this digest, so a repeated start elsewhere never returns a chat's run.
        identity = {"idempotency_key": _digest({"chat": [thread, message.key]}), "request_digest": ""}
    elif idempotency_key:
        named = backend.to_dict() if isinstance(backend, Backend) else backend
        identity["idempotency_key"] = _digest([owner.pk if owner else None, idempotency_key])
        contents = [(upload.media_type, upload.content) for upload in uploads]
        asked = [getattr(agent, "name", agent), task, inputs, named, limits and limits.to_dict(), thread, contents]
        if priority:
            asked.append(priority)
        if about is not None:
            asked.append({"about": [scope.about_type_id, scope.about_id]})
        if context is not None:
            asked.append({"context": scope.context})
        identity["request_digest"] = _digest(asked)
        if earlier := _earlier_run(accounts, **identity):
            return earlier
    check_active_run_limit(owner)
    standing.check_not_spent(scope.account)
    source = lookup.find_agent(agent)
    check_active(source.name)
    is_chosen = Backend.build(backend).overrides
    backend, backend_name = lookup.backend_for(source, backend)
    pinned = pinning.pin(source, backend, limits, scope.account)
    pinning.note_default(pinned.pins, is_default=backend.overrides and not is_chosen)
    spec = pinned.specs[source.name]
    inputs = check_inputs(spec, task, inputs)
    scope.check_serves(pinned.specs.values())
    with guarding.checking_start(Run(owner=owner, **vars(scope)), spec) as checker:
        task, inputs = guard_request(checker, spec, task, inputs)
        takes_data = working_folder.takes_data(spec, pinned.specs)
        readable = attachments.checked(uploads, takes_data=takes_data, is_guarded=checker.covers("input"))
        checked = [check_file(checker, file) for file in readable]
    run = build_run(spec, backend, pinned.pins, task, inputs, scope, backend_name=backend_name, owner=owner, **identity)
    run.priority, run.message_key = priority or spec.priority, message.key if message else ""
    trace_identity.begin(run)
    place = partial(conversations.next_turn, thread, spec.name, owner, scope.account, scope.customer)
    try:
        with attachments.uploaded(run.pk, checked) as rows:
            run.files = [attachments.reference(row) for row in rows]
            _create_turn(run, place, partial(create_root, run, pinned, limits, partial(_save, rows, checker.actions)))
        host_transaction.delete_on_rollback(rows)
        return run
    except IntegrityError:
        # A concurrent request may have taken this idempotency key.
        if identity and (earlier := _earlier_run(accounts, **identity)):
            return earlier
        raise


def _admit_files(files: Any, agent: str | type[MultiStepAgent], scope: Scope) -> list[attachments.Upload]:
    """Read the files. Refuse a visitor's message first if the day is spent, and else charge it by its size."""
    if not scope.customer.startswith(VISITOR):
        return attachments.read_all(files)
    visitors = Visitors(agent if isinstance(agent, str) else agent.name, scope.account)
    visitors.check_open()
    uploads = attachments.read_all(files)
    visitors.charge_message(sum(len(upload.content) for upload in uploads))
    return uploads


def _create_turn(run: Run, next_turn: Callable[[], JSONObject], create: Callable[[], Run]) -> Run:
    """Create the run as its thread's next turn, and try again if a concurrent request takes that turn first."""
    while True:
        place = next_turn()
        run.thread, run.turn = place["thread"], place["turn"]
        try:
            return create()
        except IntegrityError:
            if not Run.objects.filter(**place).exists():
                raise


def check_active_run_limit(owner: Any) -> None:
    limit = conf.config().max_active_runs
    if owner and Run.objects.filter(owner=owner, parent=None, finished_at=None, trial=None, shadow="").count() >= limit:
        raise TooMany(f"One user may have {limit:,} unfinished runs. Wait, or cancel some.", code="too_many_runs")


def check_active(agent: str) -> None:
    if not lookup.is_active(AgentDefinition, agent):
        raise InvalidRequest(f'The agent "{agent}" is switched off.', code="inactive")


def create_root(
    run: Run, pinned: pinning.Pinned, limits: Budget | None, fill: Callable[[Tree], None] | None = None
) -> Run:
    """Save a run from `build_run` as the root of a new tree, and queue it.

    `fill` runs in the same transaction, before any worker can see the run.
    """
    run.root_id, run.pins, run.lane = run.pk, pinned.pins, fair_order.lane_of(run)
    host_transaction.store_versions_apart(pinned.specs.values())
    with short_transaction():
        pinning.store_versions(pinned.specs.values())
        conversations.hold_thread(run)
        run.save(force_insert=True)
        with locked(run.pk, savepoint=False) as tree:
            tree.allowances = {}  # A new tree has none, so they need not be read.
            if wakeups.inline.get():
                tree.update(tree.root, inline_until=tree.after(conf.config().lease_seconds))
            queue_new_run(tree, tree.root, pinned.specs[run.agent], [], limits)
            if fill:
                fill(tree)
    _refresh(run, tree.root)
    return run


def _refresh(run: Run, locked_copy: Run) -> None:
    """Do what `refresh_from_db` would, without its query. The copy has the changes, but lacks the payloads."""
    for field in Run._meta.fields:
        if field.name in PAYLOADS:
            stored = field.get_db_prep_value(getattr(run, field.name), connection)
            setattr(run, field.name, stored and json.loads(stored))
        else:
            setattr(run, field.attname, getattr(locked_copy, field.attname))
    run.status = str(run.status)
    run._state.fields_cache.clear()


def save_child(tree: Tree, parent: Run, child: Run, *, depth: int) -> None:
    """Save a run from `build_run` below its parent, whose owner, place in the queue and policy it takes."""
    child.root, child.parent, child.depth, child.owner_id = tree.root, parent, depth, parent.owner_id
    child.priority, child.lane, child.is_new = parent.priority, parent.lane, False
    child.trace = parent.trace
    policy_of(parent).pass_to(child)
    child.save(force_insert=True)


def _save(files: list[Attachment], actions: list[Action], tree: Tree) -> None:
    guarding.record(tree, tree.root.pk, actions, 1)
    for row in files:
        tree.insert(row)


def build_run(
    spec: AgentSpec, backend: Backend, pins: JSONObject, task: str, inputs: JSONObject, scope: Scope, **values: Any
) -> Run:
    """Return an unsaved run, with its model chosen and its instructions rendered."""
    model = model_selection.select(agent_class(spec), backend, pins).model
    rendered = instructions.render(
        spec.instructions, spec.name, template_values(inputs, spec.input_schema, scope.context, scope.account)
    )
    return Run(
        id=uuid4(),
        agent=spec.name,
        version_id=pins["agents"][spec.name],
        backend=backend.to_dict(),
        provider=model.provider.name,
        model=model.model_id,
        instructions=None if rendered == spec.instructions else rendered,
        task=task,
        inputs=inputs,
        due_at=Now(),
        **vars(scope),
        **values,
    )


def queue_new_run(tree: Tree, run: Run, spec: AgentSpec, inherited: list[int], requested: Budget | None = None) -> None:
    """Open the run's budgets, add its task step, and queue it. `inherited` holds its ancestors' allowances."""
    own = budgets.open_allowance(tree, run, spec.budget, Allowance.RUN, "agent", f'the agent "{spec.name}"')
    own += budgets.open_allowance(tree, run, requested, Allowance.RUN, "request", "this run")
    queue_with(tree, run, [*inherited, *(allowance.pk for allowance in own)])


def queue_with(tree: Tree, run: Run, allowances: list[int]) -> None:
    """Add a new run's task step, and queue it under exactly these allowances."""
    run_states.queue(tree, run, allowances=allowances)
    journal.add_marker(tree, run, 1, Step.Kind.TASK)
    ledger.book_start(tree, run)


def read_request(task: Any, inputs: Any) -> tuple[str, JSONObject]:
    if not isinstance(task, str):
        raise InvalidRequest(f"The task must be text, not {shorten(repr(task))}.")
    try:
        task, inputs = jsonable(task), jsonable({} if inputs is None else inputs)
    except ValueError as error:
        raise InvalidRequest(f"The inputs cannot be stored: {error}.") from None
    if not isinstance(inputs, dict):
        raise InvalidRequest("The inputs must be an object of names and values.")
    if len(task) + len(dumps(inputs)) > MAX_REQUEST_CHARACTERS:
        raise InvalidRequest(f"The task and its inputs may hold at most {MAX_REQUEST_CHARACTERS:,} characters.")
    return task, inputs


def check_inputs(spec: AgentSpec, task: str, inputs: JSONObject) -> JSONObject:
    if not task.strip() and not (spec.input_schema and inputs):
        raise InvalidRequest("The task is empty. Say what the agent should do.", code="empty_task")
    if spec.input_schema is None:
        return inputs
    if found := problems(spec.input_schema, inputs):
        raise InvalidRequest(f'The inputs do not fit "{spec.name}": {found}.', code="invalid_inputs")
    declared = spec.input_schema.get("properties", {}).items()
    return {
        **{name: deepcopy(s["default"]) for name, s in declared if isinstance(s, dict) and "default" in s},
        **inputs,
    }


def guard_request(checker: Checker, spec: AgentSpec, task: str, inputs: JSONObject) -> tuple[str, JSONObject]:
    """Return the task and the inputs as the agent's input guards leave them, or raise Blocked."""

    def fits(value: Any) -> bool:
        return isinstance(value, dict) and not (spec.input_schema and problems(spec.input_schema, value))

    if not checker.covers("input"):
        return task, inputs
    task = checker.check_text("task", task)
    task, inputs = read_request(task, inputs and checker.check("input", "inputs", inputs, fits))
    return task, check_inputs(spec, task, inputs)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(jsonable(value), sort_keys=True).encode()).hexdigest()


def _earlier_run(accounts: set[str], idempotency_key: str, request_digest: str) -> Run | None:
    run = Run.objects.filter(idempotency_key=idempotency_key).exclude(idempotency_key="").first()
    if run and run.request_digest != request_digest:
        raise Conflict("This idempotency key was already used for a different request.")
    if run and run.account not in accounts:
        raise Conflict("This idempotency key was already used for another account. Make the account part of the key.")
    return run
