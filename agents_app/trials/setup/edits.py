"""Candidates that are an edit of the agent: other instructions, or a definition file. Nothing live changes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from django.db import transaction

from ...core.errors import Forbidden, InvalidRequest, blaming
from ...core.jsonvalues import JSONObject
from ...core.spec import AgentSpec
from ...definitions import catalog, importing, instructions, lookup
from ...models import AgentDefinition
from ...permissions import permission
from .entrants import Entrant, Pinner, Subject, find_subject

INSTRUCTIONS, DEFINITION = "instructions", "definition"


@dataclass(frozen=True)
class Definition:
    """The definitions as they would be once a file was loaded."""

    name: str
    snapshot: catalog.Snapshot

    @classmethod
    def from_path(cls, path: Path) -> "Definition":
        """Read a file without permission checks, for management commands."""
        return cls(path.name or DEFINITION, _rehearse(importing.load, path))

    @classmethod
    def from_data(cls, user: Any, data: JSONObject, name: str) -> "Definition":
        """The user needs the permissions that importing it would need, because its read-only tools will run."""
        return cls(name, _rehearse(importing.load_for, user, data, name=name))

    def subject(self, agent: str, delegation: str) -> Subject:
        with catalog.reading(self.snapshot), blaming(self.name):
            return find_subject(agent, delegation)

    def pin(self, pinner: Pinner, subject: Subject) -> Entrant:
        with catalog.reading(self.snapshot), blaming(self.name):
            entrant = pinner.as_it_is(subject, self.name)
        edge_budget = subject.edge_budget and subject.edge_budget.to_dict()
        return entrant.storing(edit=DEFINITION, can_apply=False, agent=subject.name, edge_budget=edge_budget)


def with_instructions(pinner: Pinner, live: Subject, text: str, user: Any) -> Entrant:
    if user and not user.has_perm(needed := permission("change", AgentDefinition)):
        raise Forbidden(f"Trying other instructions needs the permission {needed}.")
    if not text.strip():
        raise InvalidRequest("The instructions to try are empty.")
    instructions.check(text, live.name)
    changed = {"instructions": text, "prompts": instructions.overrides(live.name, text)}
    spec = AgentSpec.parse({**live.spec.to_dict(), **changed}, f'Agent "{live.name}"', pinned=True)
    entrant = pinner.as_it_is(replace(live, specs={**live.specs, live.name: spec}), INSTRUCTIONS)
    texts = {"instructions": text, "replaces": live.spec.instructions}
    return entrant.storing(edit=INSTRUCTIONS, can_apply=spec.kind != lookup.PYTHON, **texts)


def _rehearse(load: Any, *arguments: Any, **options: Any) -> catalog.Snapshot:
    """Load definitions in a transaction that is rolled back, so that no other connection ever sees them."""
    lookup.mirror_python()
    with transaction.atomic():
        load(*arguments, **options)
        snapshot = catalog.Snapshot()
        transaction.set_rollback(True)
    return snapshot
