"""What a trial is run on: recent runs or cases. Each is checked against the agent before anything is spent."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from ...core.errors import AgentsError, InvalidRequest, shorten, suggest
from ...core.jsonvalues import JSONObject, dumps
from ...definitions import instructions
from ...definitions.instructions.values import template_values
from ...models import Case, CaseSet, Feedback, Run
from ...runtime.control import start
from ...runtime.control.scope import Scope
from ...runtime.state import account_keys, guarding
from ..cases import making
from ..cases.files import MAX_CASES
from .entrants import Entrant, Subject
from .fields import Fields

MAX_RUNS = 200


@dataclass(frozen=True)
class Cases:
    name: str
    """Of the set or the file."""
    cases: Sequence[Case]

    @classmethod
    def saved(cls, name: str, usable: QuerySet[Case]) -> "Cases":
        found = list(usable.filter(case_set__name=name)[: MAX_CASES + 1]) if name.isprintable() else []
        if not found:
            known = CaseSet.objects.filter(pk__in=usable.values("case_set")).values_list("name", flat=True)
            raise InvalidRequest(
                f'You can see no case in a set named "{shorten(name, 80)}". {suggest(name, known)}', code="no_cases"
            )
        return cls(name, found)


@dataclass
class Item:
    """A recorded run, the trial's unsaved copy of a case, or a run with the case that holds its correction."""

    source: Run | None = None
    case: Case | None = None
    requests: dict[int, JSONObject] = field(default_factory=dict)
    """The task and the inputs of each entrant that gets other ones, by its place."""

    @property
    def content(self) -> Run | Case:
        found = self.source or self.case
        assert found is not None
        return found


def scope_of(content: Run | Case) -> Scope:
    return Scope.of_copy(content) if isinstance(content, Run) else making.scope_of(content)


def recorded(visible: QuerySet[Run], subject: str, agent: str, delegation: str) -> QuerySet[Run]:
    found = visible.filter(agent=subject, status=Run.Status.SUCCEEDED, trial=None, origin=None, shadow="")
    return found.filter(parent__agent=agent, parent_call__name=delegation) if delegation else found


def of_cases(cases: Cases, user: Any) -> list[Item]:
    if not 1 <= len(cases.cases) <= MAX_CASES:
        raise InvalidRequest(f"A trial takes from 1 to {MAX_CASES:,} cases.")
    items = [Item(case=copy(case)) for case in cases.cases]
    account = account_keys.of_user(user, spare_staff=True) if user else ""
    for case in (item.content for item in items):
        # A case that is nobody's runs for whoever tries it, so that their account's limits and keys apply.
        if user and isinstance(case, Case) and case.audience == Case.Audience.EVERYONE and not case.account:
            case.owner_id, case.account, case.as_member = case.owner_id or user.pk, account, bool(account)
    return items


def add_corrections(items: list[Item], feedback: QuerySet[Feedback], fields: Fields) -> int:
    """Give each corrected run its expected answer. Return how many corrections do not fit the compared fields."""
    corrections = feedback.filter(run__in=[item.source for item in items], correction__isnull=False)
    corrected, unused = set(corrections.values_list("run", flat=True)), 0
    for item in items:
        if item.source and item.source.pk in corrected:
            case = making.from_run(item.source, feedback)
            with suppress(InvalidRequest):
                case.expected = fields.fit(case.expected)
                item.case = None if case.expected is None else case
            unused += item.case is None
    return unused


def check(items: list[Item], entrants: list[Entrant], fields: Fields, name: str, user: Any) -> None:
    """Fit each case to each entrant's agent, or raise an error that names the case.

    A recorded run has passed the live agent's checks, so only a definition file can refuse it.
    """
    for number, item in enumerate(items, 1):
        content = item.content
        try:
            made: dict[int, JSONObject] = {}
            for place, entrant in enumerate(entrants):
                if item.source is None or entrant.stored.get("edit"):
                    if id(entrant.subject.specs) not in made:
                        made[id(entrant.subject.specs)] = _request(content, entrant.subject, user)
                    item.requests[place] = made[id(entrant.subject.specs)]
            if isinstance(content, Case):
                content.expected = fields.fit(content.expected)
                # Keep it as the guards left it, since they may have taken out a secret.
                content.task, content.inputs = item.requests[0]["task"], item.requests[0]["inputs"]
        except AgentsError as error:
            which = f"The run {item.source.pk}" if item.source else f"{name}: case {number}"
            # A guard may have refused the text because it holds a secret.
            text = "" if error.code == "blocked" else shorten(content.task or dumps(content.inputs), 60)
            raise InvalidRequest(f"{which}{text and f' ({text})'}: {error.message}", code=error.code) from None
        own = {"task": content.task, "inputs": content.inputs}
        item.requests = {place: request for place, request in item.requests.items() if request != own}


def _request(content: Run | Case, subject: Subject, user: Any) -> JSONObject:
    """Return the task and the inputs as a start of this agent would leave them."""
    spec, scope = subject.spec, scope_of(content)
    given = making.typed_inputs(content, spec.input_schema) if isinstance(content, Case) else content.inputs
    task, inputs = start.read_request(content.task, {**given, **(subject.fixed_inputs or {})})
    inputs = start.check_inputs(spec, task, inputs)
    scope.check_serves(subject.specs.values())
    with guarding.checking_start(Run(owner=user, **vars(scope)), spec) as checker:
        task, inputs = start.guard_request(checker, spec, task, inputs)
    values = template_values(inputs, spec.input_schema, scope.context, scope.account)
    instructions.render(spec.instructions, spec.name, values)
    return {"task": task, "inputs": inputs}
