"""Lays what one person typed over what another has saved since, and lists the other's changes."""

import difflib
import json
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from django import forms
from django.utils.functional import cached_property

from ...models import AgentDefinition
from . import states
from .drafts import Draft, Edge, Layout
from .states import State

_UNKNOWN = "(not known)"


class Kept(StrEnum):
    THEIRS = "The form below has their change."
    BOTH = "The form below has both their change and yours."
    YOURS = "You changed this too. The form below has yours, so saving replaces theirs."
    UNSURE = "The form below has what you sent, so saving replaces this."
    BACK = "You changed it, so it is below as a new delegation. Saving adds it back, unless you remove it."
    DELETING = "You chose to delete it, and saving still does."


@dataclass(frozen=True)
class Change:
    label: str
    lines: list[tuple[str, str]]
    """Pairs of a word (Was, Now, Removed or Added) and a text."""
    kept: Kept
    is_deletion: bool = False

    @property
    def is_conflict(self) -> bool:
        return self.kept not in (Kept.THEIRS, Kept.BOTH)


def same(one: State, other: State) -> bool:
    return json.dumps(one) == json.dumps(other)  # Unlike ==, this notices the order of a tool's parameters.


def merge(opened: State, mine: State, theirs: State) -> tuple[State, bool]:
    """Return the merged state, and whether it overrides a change of theirs. None stands for an absent part."""
    if same(mine, opened):
        return theirs, False
    if same(theirs, opened) or same(theirs, mine):
        return mine, False
    if not all(isinstance(each, dict) for each in (opened, mine, theirs)):
        return mine, True
    parts = {key: merge(opened.get(key), mine.get(key), theirs.get(key)) for key in {**mine, **theirs}}
    merged = {key: state for key, (state, _) in parts.items() if state is not None}
    return merged, any(overrides for _, overrides in parts.values())


class Merge:
    """`opened` is what the form showed at first. If that is not known, nothing that was sent is replaced."""

    def __init__(self, layout: Layout, opened: Draft | None, mine: Draft, theirs: Draft) -> None:
        self.layout = layout
        self.changes: list[Change] = []
        values = self._values(layout.form.fields, opened.values if opened else None, mine.values, theirs.values)
        self.draft = Draft(values, self._edges(opened, mine, theirs) if layout.edge_fields else [])

    def _values(
        self, fields: dict[str, forms.Field], opened: State, mine: State, theirs: State, where: str = ""
    ) -> dict[str, State]:
        merged = {}
        for name, field in fields.items():
            is_known = opened is not None and name in opened
            before = opened[name] if is_known else _UNKNOWN
            merged[name], overrides = merge(before, mine[name], theirs[name])
            label = where + str(field.label or name.capitalize())
            if not is_known and overrides:
                now = states.lines(field, theirs[name]) or ["empty"]
                self.changes.append(Change(label, [("Now", line) for line in now], Kept.UNSURE))
            elif is_known and not same(before, theirs[name]):
                kept = Kept.YOURS if overrides else Kept.THEIRS if merged[name] == theirs[name] else Kept.BOTH
                self.changes.append(Change(label, _differences(field, before, theirs[name]), kept))
        return merged

    def _edges(self, opened: Draft | None, mine: Draft, theirs: Draft) -> list[Edge]:
        sent = {edge.pk: edge for edge in mine.edges if edge.pk}
        earlier = opened.edges if opened else _as_first_seen(sent, theirs)
        successors = _successors(earlier, theirs.edges)
        edges = []
        for before in earlier:
            posted = sent.get(before.pk or 0, before)
            typed, title = posted.values or before.values, self._title(before)
            if (now := successors.get(before.pk)) is None:
                is_wanted = not posted.is_deleted and (opened is None or typed != before.values)
                kept = Kept.BACK if is_wanted else Kept.THEIRS
                self.changes.append(Change(title, [("Now", "deleted")], kept, is_deletion=True))
                if is_wanted:
                    edges.append(Edge(None, typed))
                continue
            known = len(self.changes)
            base = before.values if opened else None
            values = self._values(self.layout.edge_fields, base, typed, now.values, f"{title}: ")
            if posted.is_deleted:
                self.changes[known:] = [Change(each.label, each.lines, Kept.DELETING) for each in self.changes[known:]]
            edges.append(Edge(now.pk, values, posted.is_deleted))
        matched = {edge.pk for edge in successors.values()}
        for added in (edge for edge in theirs.edges if edge.pk not in matched):
            said = [("Added", line) for line in describe(self.layout.edge_fields, added.values)]
            self.changes.append(Change(self._title(added), said, Kept.THEIRS))
            edges.append(added)
        return [*edges, *(edge for edge in mine.edges if edge.pk is None)]

    def _title(self, edge: Edge) -> str:
        name = edge.values["tool_name"] or self._agents.get(edge.values["agent"], "to a deleted agent")
        return f"Delegation {name}"

    @cached_property
    def _agents(self) -> dict[str, str]:
        return {str(pk): name for pk, name in AgentDefinition.objects.values_list("pk", "name")}


def describe(fields: dict[str, forms.Field], values: dict[str, State]) -> list[str]:
    """Return a line for each field that is filled in."""
    texts = {name: "\n".join(states.lines(fields[name], state)) for name, state in values.items() if state}
    return [f"{fields[name].label or name.capitalize()}: {text}" for name, text in texts.items()]


def _as_first_seen(sent: dict[int, Edge], theirs: Draft) -> list[Edge]:
    """Stand in for the delegations of a form whose stamp is missing: the stored ones, and any others that it sent."""
    stored = {edge.pk for edge in theirs.edges}
    return [*theirs.edges, *(edge for pk, edge in sent.items() if pk not in stored and edge.values)]


def _successors(earlier: list[Edge], now: list[Edge]) -> dict[int | None, Edge]:
    """Find what each delegation has become. The key alone cannot tell, because an import reuses rows by position."""
    found: dict[int | None, Edge] = {}
    left = list(now)
    for identity in (
        lambda edge: (edge.values["agent"], edge.values["tool_name"]),
        lambda edge: (edge.pk, edge.values["agent"]),
        lambda edge: edge.values["tool_name"] or id(edge),
    ):
        candidates = {identity(edge): edge for edge in left}
        for edge in earlier:
            if edge.pk not in found and (match := candidates.pop(identity(edge), None)):
                found[edge.pk] = match
                left.remove(match)
    # One that was both moved and renamed would otherwise come back beside itself, without their changes.
    lost, unmatched = _alone([edge for edge in earlier if edge.pk not in found]), _alone(left)
    return found | {edge.pk: unmatched[agent] for agent, edge in lost.items() if agent in unmatched}


def _alone(edges: list[Edge]) -> dict[str, Edge]:
    """Return, by sub-agent, each delegation that is the only one to it."""
    counts = Counter(edge.values["agent"] for edge in edges)
    return {edge.values["agent"]: edge for edge in edges if counts[edge.values["agent"]] == 1}


def _differences(field: forms.Field, before: State, now: State) -> list[tuple[str, str]]:
    old, new = states.lines(field, before), states.lines(field, now)
    if len(old) <= 1 and len(new) <= 1:
        return [("Was", "".join(old) or "empty"), ("Now", "".join(new) or "empty")]
    found = []
    for action, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if action != "equal":
            is_replaced = action == "replace" and not isinstance(field, forms.ModelMultipleChoiceField)
            found += [("Was" if is_replaced else "Removed", line) for line in old[start:end]]
            found += [("Now" if is_replaced else "Added", line) for line in new[new_start:new_end]]
    return found
