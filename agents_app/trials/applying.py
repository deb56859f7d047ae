"""Switches an agent or a delegation to one of a trial's candidates, as a new version of the agent."""

from typing import Any

from django.utils import timezone

from ..core.backend import Backend
from ..core.errors import Conflict, InvalidRequest, suggest
from ..core.jsonvalues import JSONObject
from ..definitions import dependents, exporting, importing, lookup
from ..definitions.compile import agent_class
from ..models import AgentDefinition, Run, Trial
from . import report


# The agent is read inside the lock, or writing it back could undo a save that is under way.
@dependents.protected()
def apply(trial: Trial, name: str, user: Any) -> AgentDefinition:
    candidates = {each["name"]: each for each in trial.candidates}
    if name not in candidates:
        raise InvalidRequest(f"This trial has no such candidate. {suggest(name, candidates)}")
    tried, row = candidates[name], lookup.find_agent(trial.agent)
    if not isinstance(row, AgentDefinition):
        raise Conflict(f'"{trial.agent}" is written in Python, and can be changed only there.')
    if tried["saved"] and lookup.find_backend(tried["saved"])[0].to_dict() != tried["backend"]:
        raise Conflict(f'The backend "{name}" has been changed or deleted since it was tried.')
    if not any(each.success_rate for each in report.build(trial, Run.objects.all()).candidates if each.backend == name):
        raise Conflict(f'"{name}" has succeeded on no case in this trial, so it cannot be applied. Try it again.')
    entry = exporting.agent_entry(row)
    if trial.delegation:
        _edge(entry, trial)["backend"] = tried["saved"] or tried["backend"]
    else:
        entry |= _own_settings(row, Backend.build(tried["backend"]))
    importing.load_for(user, {"agents": [entry]}, note=f"Applied {name} from a trial")
    _record(trial, name, user, row)
    return row


def _record(trial: Trial, name: str, user: Any, agent: AgentDefinition) -> None:
    earlier = Trial.objects.values_list("applied", flat=True).get(pk=trial.pk) or []
    version = agent.revisions.values_list("number", flat=True).first()
    if earlier and (earlier[-1]["backend"], earlier[-1]["version"]) == (name, version):
        return  # It was in use already.
    entry = {"backend": name, "by": user and user.get_username(), "at": timezone.now().isoformat(), "version": version}
    trial.applied = [*earlier, entry]
    trial.save(update_fields=["applied"])


def _edge(entry: JSONObject, trial: Trial) -> JSONObject:
    edges: list[JSONObject] = entry.get("delegations", [])
    for edge in edges:
        if (edge.get("tool_name") or edge["agent"], edge["agent"]) == (trial.delegation, trial.subject):
            return edge
    raise Conflict(f'"{trial.agent}" no longer has the delegation "{trial.delegation}" to "{trial.subject}".')


def _own_settings(row: AgentDefinition, backend: Backend) -> JSONObject:
    """Return the agent's own settings with the backend applied, because only a delegation can name a backend."""
    agent = backend.apply(backend.agent_class_for(agent_class(lookup.agent_spec(row)[0]))())
    served = {"provider": agent.provider or "", "model": agent.model or ""}
    return {**served, "options": dict(agent.options), "fallbacks": list(agent.fallbacks)}
