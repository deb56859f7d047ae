"""Makes cases from runs and for trials, and a run's values from a case."""

from typing import Any

from django.db.models import QuerySet

from ...core.jsonvalues import JSONObject
from ...core.reading.values import read_value
from ...core.schemas.branches import Branches, kinds_of
from ...models import Case, Feedback, Run, Trial
from ...runtime.control.scope import Scope
from . import spellings
from .matching import name_meant

_SCOPE = ("account", "as_member", "about_type_id", "about_id", "context")


def why_not(run: Run) -> str:
    """Return why the run cannot stand alone as a case, or "" if it can."""
    if run.trial_id:
        return "It is a trial's run."
    if run.shadow:
        return "It is a cascade's draft or audit."
    if not run.is_finished:
        return "It has not ended."
    if run.turn > 1:
        return "It is a later turn of a conversation, and a case holds no earlier turns."
    return "It has attached files, and a case holds none." if run.files else ""


def from_run(run: Run, feedback: QuerySet[Feedback] | None = None) -> Case:
    """Return an unsaved case. It expects the latest correction, or else the output unless that was rated bad.

    Pass `access.visible_feedback(user)` when it is made for a user, who may not read every correction.
    """
    ratings = list((Feedback.objects.all() if feedback is None else feedback).filter(run=run).order_by("-rated_at"))
    thread = run.thread or Run.objects.values_list("thread", flat=True).get(pk=run.root_id)
    case = Case(
        task=run.task,
        inputs=run.inputs,
        source=run,
        owner_id=run.owner_id,
        thread=thread,
        branched_from=_branched_from(thread) or None,
        audience=Case.Audience.STAFF if run.customer else Case.Audience.OWNER,
        **{name: getattr(run, name) for name in _SCOPE},
    )
    if corrected := next((each for each in ratings if each.correction is not None), None):
        case.expected, case.corrected_by_id = corrected.correction, corrected.user_id
        if corrected.user_id is None or corrected.user_id != run.owner_id:
            case.audience = Case.Audience.STAFF
    elif run.status == Run.Status.SUCCEEDED and all(each.score > 0 for each in ratings):
        case.expected = run.output
    return case


def copy_for(trial: Trial, case: Case) -> Case:
    """Return an unsaved copy that belongs to the trial. Erasure finds it as it finds the original."""
    values = {field.attname: getattr(case, field.attname) for field in Case._meta.concrete_fields}
    return Case(**values | {"id": None, "case_set_id": None, "trial_id": trial.pk})


def scope_of(case: Case) -> Scope:
    """Return the account, the object and the context that a run of the case gets."""
    return Scope(**{name: getattr(case, name) for name in _SCOPE})


def typed_inputs(case: Case, input_schema: JSONObject | None) -> JSONObject:
    """Return the inputs with the schema's names and types. What cannot be converted stays, for the check to name."""
    if not input_schema:
        return dict(case.inputs)
    typed: JSONObject = read_value(_respelt(case.inputs, input_schema, Branches(input_schema)), input_schema)[0]
    return typed


def _respelt(value: Any, schema: Any, branches: Branches) -> Any:
    """Undo what a spreadsheet does to names, numbers and dates."""
    options = branches.of(schema)
    if isinstance(value, dict):
        declared = {name: each for option in options for name, each in option.get("properties", {}).items()}
        respelt = {}
        for name, item in value.items():
            meant = name_meant(name, declared) or name
            meant = name if meant in value or meant in respelt else meant
            respelt[meant] = _respelt(item, declared.get(meant, True), branches)
        return respelt
    if not isinstance(value, str):
        return value
    if any(option.get("format") == "date" for option in options) and (day := spellings.day(value)):
        return day.isoformat()
    kinds = {kind for option in options for kind in kinds_of(option)}
    if "string" not in kinds and (found := spellings.amount(value)) and not (found.unit or found.is_unclear):
        return f"{found.value:f}"
    return value


def _branched_from(thread: str) -> list[JSONObject]:
    """Return the threads that this one was branched from, and their owners. Erasing any of them erases the case."""
    found: list[JSONObject] = []
    while origin := Run.objects.filter(thread=thread, turn=1).exclude(origin=None).values_list("origin__root").first():
        thread, owner = Run.objects.values_list("thread", "owner").get(pk=origin[0])
        found.append({"thread": thread, "owner": None if owner is None else str(owner)})
        if not thread:
            break
    return found
