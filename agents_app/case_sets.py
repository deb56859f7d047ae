"""Adds cases to a set and changes them, all or nothing. A `user` of None is the site itself, as in a command."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import Count, Q, QuerySet

from . import access
from .core.errors import Conflict, Forbidden, InvalidRequest, shorten
from .core.jsonvalues import dumps, same
from .models import Case, CaseSet, Feedback, Run
from .permissions import permission
from .runtime.infra.db import lock_rows, writing
from .runtime.state import account_keys
from .trials.cases import making, records
from .trials.cases.files import MAX_CASES

ADD, CHANGE, DELETE = (permission(action, CaseSet) for action in ("add", "change", "delete"))
MAX_RUNS = 5000
_ALREADY_THERE = "It is already in the set."


@dataclass
class Added:
    case_set: CaseSet
    added: int = 0
    corrected: int = 0
    """Cases that were in the set, and now expect a correction that their run has got since."""
    removed: int = 0
    without_expected: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """How many were left out, by reason."""

    def lines(self) -> list[str]:
        counts = {
            "Of those, without an expected answer": self.without_expected,
            "Cases that took a new correction": self.corrected,
            "Cases removed": self.removed,
        }
        return [
            f'Cases added to "{self.case_set}": {self.added:,}.',
            *(f"{label}: {count:,}." for label, count in counts.items() if count),
            *(f"Skipped {count:,}: {reason}" for reason, count in self.skipped.items()),
        ]


def seen_by(user: Any) -> QuerySet[Case]:
    return Case.objects.filter(trial=None) if user is None else access.visible_cases(user)


def counted(user: Any) -> QuerySet[CaseSet]:
    """Return the sets, each with the number of cases that the user sees in it as `size`."""
    return CaseSet.objects.annotate(size=Count("cases", filter=Q(cases__in=seen_by(user)))).order_by("name")


def add_cases(name: str, cases: list[Case], user: Any, *, replace: bool = False) -> Added:
    """Add written cases that the set lacks. `replace` first removes those that were not made from runs."""
    for case in cases:
        give_to(user, case)
    with _filling(name, user) as result:
        held = seen_by(user).filter(case_set=result.case_set)
        if replace:
            result.removed = held.filter(thread="").only("pk").delete()[0]
        known = {_content(case) for case in held.only(*records.PARTS).iterator()}
        new = [case for case in cases if _content(case) not in known]
        result.skipped.update([_ALREADY_THERE] * (len(cases) - len(new)))
        _insert(result, new)
    return result


def add_runs(name: str, runs: QuerySet[Run], user: Any) -> Added:
    """Add a case for each of these runs, which the user must be able to see."""
    if runs.count() > MAX_RUNS:
        raise InvalidRequest(f"At most {MAX_RUNS:,} runs are taken at once. Choose fewer, and repeat it for the rest.")
    feedback, cases, skipped = _feedback(user), [], Counter[str]()
    for run in runs.select_related(None).defer("pins", "instructions").order_by("created_at"):
        if reason := making.why_not(run):
            skipped[reason] += 1
        else:
            cases.append((making.from_run(run, feedback), run.output))
    with _filling(name, user) as result:
        result.skipped = skipped
        held = {case.source_id: case for case in result.case_set.cases.exclude(source=None).only("source", "expected")}
        for case, output in cases:
            if earlier := held.get(case.source_id):
                _take_correction(result, earlier, case, output)
        _insert(result, [case for case, _ in cases if case.source_id not in held])
    return result


def add_corrections(name: str, agent: str, user: Any) -> Added:
    """Add the agent's latest runs that have a correction which the user may read."""
    runs = Run.objects.all() if user is None else access.visible_runs(user)
    corrected = runs.filter(agent=agent, pk__in=_feedback(user).filter(correction__isnull=False).values("run"))
    if "\0" in agent or not corrected.exists():
        raise InvalidRequest(f'You can see no run of "{shorten(agent, 80)}" with a correction.', code="no_runs")
    result = add_runs(name, Run.objects.filter(pk__in=list(corrected.values_list("pk", flat=True)[:MAX_RUNS])), user)
    if (older := corrected.count() - MAX_RUNS) > 0:
        result.skipped[f"It is older than the latest {MAX_RUNS:,}."] = older
    return result


def give_to(user: Any, case: Case) -> None:
    """Make a written case as private as its author's runs. What the site or its own staff write is for everyone."""
    if user is not None and not user.has_perm(access.SEE_ALL):
        case.owner, case.account, case.audience = user, account_keys.of_user(user), Case.Audience.OWNER
        case.as_member = bool(case.account)


def can_reword(user: Any, case: Case) -> bool:
    """As for a branch: a new task would reach tools with values that the server chose for someone else."""
    return not (case.context or case.about_id) or case.owner_id == user.pk or user.has_perm(access.STEER_ALL)


def can_delete(user: Any, case_set: CaseSet) -> bool:
    return bool(user.has_perm(DELETE)) and not case_set.cases.exclude(pk__in=seen_by(user)).exists()


def check_room(case_set: CaseSet, more: int) -> None:
    if (size := case_set.cases.count() + more) > MAX_CASES:
        raise InvalidRequest(f'A set holds at most {MAX_CASES:,} cases, and "{case_set}" would have {size:,}.')


def check_name(name: str) -> None:
    try:
        CaseSet(name=name).clean_fields()
    except ValidationError as error:
        raise InvalidRequest(f'"{shorten(name, 80)}" cannot name a case set. {" ".join(error.messages)}') from None


@contextmanager
def _filling(name: str, user: Any) -> Iterator[Added]:
    """Find or create the set, and lock it, so that two requests cannot add the same cases."""
    check_name(name)
    try:
        with writing(CaseSet):
            case_set, is_new = CaseSet.objects.get_or_create(name=name)
            if user is not None and not user.has_perm(needed := ADD if is_new else CHANGE):
                deed = "Creating a case set" if is_new else f'Adding to "{name}"'
                raise Forbidden(f"{deed} needs the permission {needed}.")
            lock_rows(CaseSet.objects.filter(pk=case_set.pk))
            yield Added(case_set)
    except IntegrityError:
        raise Conflict("The set or one of the runs has just been deleted. Nothing was added. Try again.") from None


def _insert(result: Added, cases: list[Case]) -> None:
    check_room(result.case_set, len(cases))
    for case in cases:
        case.case_set = result.case_set
    Case.objects.bulk_create(cases, batch_size=500)
    result.added, result.without_expected = len(cases), sum(case.expected is None for case in cases)


def _take_correction(result: Added, earlier: Case, case: Case, output: Any) -> None:
    """A new correction replaces the run's own output, but not an answer that someone has put there."""
    is_corrected = case.expected is not None and not same(case.expected, output)
    if is_corrected and (earlier.expected is None or same(earlier.expected, output)):
        values = {"expected": case.expected, "corrected_by": case.corrected_by_id, "audience": case.audience}
        result.corrected += Case.objects.filter(pk=earlier.pk).update(**values)
    else:
        result.skipped[_ALREADY_THERE] += 1


def _feedback(user: Any) -> QuerySet[Feedback]:
    return Feedback.objects.all() if user is None else access.visible_feedback(user)


def _content(case: Case) -> str:
    return dumps(records.as_object(case))
