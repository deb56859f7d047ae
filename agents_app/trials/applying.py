"""Switches an agent or a delegation to a trial's candidate or recommendation, as a new version of the agent."""

from contextlib import suppress
from itertools import count
from typing import Any

from django.utils import timezone

from ..core.backend import Backend
from ..core.errors import ConfigurationError, Conflict, InvalidRequest, suggest
from ..core.jsonvalues import JSONObject
from ..definitions import dependents, exporting, from_rows, importing, lookup, model_selection
from ..definitions.compile import agent_class
from ..models import AgentDefinition, DelegationBackend, Run, Trial
from .cascades.backends import Measured
from .cascades.finding import Finding
from .setup.edits import DEFINITION, INSTRUCTIONS


# The agent is read inside the lock, or writing it back could undo a save that is under way.
@dependents.protected()
def apply(trial: Trial, name: str, user: Any) -> AgentDefinition:
    candidates = {each["name"]: each for each in trial.candidates}
    if name not in candidates:
        raise InvalidRequest(f"This trial has no such candidate. {suggest(name, candidates)}")
    tried = candidates[name]
    if tried.get("edit") == DEFINITION:
        raise Conflict(f'"{name}" is a definition file, which a trial does not keep. Load the file to apply it.')
    row = stored_agent(trial.subject if tried.get("edit") else trial.agent)
    if not tried.get("can_apply", True):
        raise Conflict(f'"{name}" is the agent as it already was, so there is nothing to apply.')
    if not trial.cases.filter(candidate=list(candidates).index(name), run__status=Run.Status.SUCCEEDED).exists():
        raise Conflict(f'"{name}" has succeeded on no case in this trial, so it cannot be applied. Try it again.')
    entry = exporting.agent_entry(row)
    if tried.get("edit") == INSTRUCTIONS:
        if row.instructions not in (tried["replaces"], tried["instructions"]):
            raise Conflict(f'The instructions of "{row.name}" have been changed since this trial. Try them again.')
        entry["instructions"] = tried["instructions"]
    elif tried["saved"] and _saved_now(tried["saved"]) != tried["backend"]:
        raise Conflict(f'The backend "{name}" has been changed or deleted since it was tried.')
    elif trial.delegation or "cascade" in tried["backend"]:
        _serve(entry, trial, tried["saved"] or tried["backend"])
    else:
        entry |= {**_own_settings(row, Backend.build(tried["backend"])), "default_backend": None}
    importing.load_for(user, {"agents": [entry]}, note=f"Applied {name} from a trial")
    _record(trial, name, user, row)
    return row


@dependents.protected()
def apply_recommended(trial: Trial, found: Finding, user: Any) -> tuple[AgentDefinition, str]:
    """Save the recommendation as a backend, and apply it. Return the agent, and the backend's name."""
    if found.measured is None:
        raise Conflict(f"This trial has no recommendation to apply. {found.verdict}")
    row = stored_agent(trial.agent)
    name, is_new = _name_for(found.backend_name, found.measured.backend)
    entry = exporting.agent_entry(row)
    _serve(entry, trial, name)
    _check_models(trial, found.measured)
    saved = [found.measured.entry(name)] if is_new else []
    importing.load_for(user, {"delegation_backends": saved, "agents": [entry]}, note=f"Applied {name} from a trial")
    _record(trial, name, user, row)
    return row, name


def stored_agent(name: str) -> AgentDefinition:
    if not isinstance(row := lookup.find_agent(name), AgentDefinition):
        raise Conflict(f'"{name}" is written in Python, and can be changed only there.')
    return row


def _saved_now(name: str) -> JSONObject | None:
    return lookup.find_backend(name)[0].to_dict() if DelegationBackend.objects.filter(name=name).exists() else None


def _name_for(wanted: str, backend: Backend) -> tuple[str, bool]:
    """Return the name of a saved backend that is just the same, or else a free name. Also return whether it is free."""
    rows = {row.name: row for row in DelegationBackend.objects.order_by("pk")}
    for row in rows.values():
        with suppress(ConfigurationError):  # A broken backend that is not used here must not get in the way.
            if from_rows.read_backend(row).to_dict() == backend.to_dict():
                return row.name, False
    names = (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
    return next(name for name in names if name not in rows), True


def _check_models(trial: Trial, measured: Measured) -> None:
    """Refuse if the agent's provider or a model's alias has changed, so that other models would answer."""
    cls = agent_class(lookup.agent_spec(lookup.find_agent(trial.subject))[0])
    for backend, tried in zip((measured.backend, *measured.backend.drafts), measured.models, strict=True):
        model = model_selection.select(cls, backend, {}).model
        if (now := f"{model.provider.name}:{model.model_id}") != tried:
            raise Conflict(f'The trial measured {tried}, but "{trial.subject}" would now get {now}. Try it again.')


def _serve(entry: JSONObject, trial: Trial, backend: JSONObject | str) -> None:
    if trial.delegation:
        _edge(entry, trial)["backend"] = backend
    else:
        entry["default_backend"] = backend


def _record(trial: Trial, name: str, user: Any, agent: AgentDefinition) -> None:
    earlier = Trial.objects.values_list("applied", flat=True).get(pk=trial.pk) or []
    version = agent.revisions.values_list("number", flat=True).first()
    if earlier and (earlier[-1]["backend"], earlier[-1]["version"]) == (name, version):
        return  # It was in use already.
    entry = {"backend": name, "by": user and user.get_username(), "at": timezone.now().isoformat(), "version": version}
    trial.applied = [*earlier, {**entry, "agent": agent.name}]
    trial.save(update_fields=["applied"])


def _edge(entry: JSONObject, trial: Trial) -> JSONObject:
    edges: list[JSONObject] = entry.get("delegations", [])
    for edge in edges:
        if (edge.get("tool_name") or edge["agent"], edge["agent"]) == (trial.delegation, trial.subject):
            return edge
    raise Conflict(f'"{trial.agent}" no longer has the delegation "{trial.delegation}" to "{trial.subject}".')


def _own_settings(row: AgentDefinition, backend: Backend) -> JSONObject:
    """Return the agent's own settings with the backend applied."""
    agent = backend.apply(backend.agent_class_for(agent_class(lookup.agent_spec(row)[0]))())
    served = {"provider": agent.provider or "", "model": agent.model or ""}
    return {**served, "options": dict(agent.options), "fallbacks": list(agent.fallbacks)}
