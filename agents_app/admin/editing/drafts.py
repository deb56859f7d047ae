"""A whole change form as plain data: as it is stored, as it was opened, or as it was posted."""

import hashlib
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Self

from django import forms
from django.core import signing
from django.http import QueryDict
from django.utils import timezone

from ...models import AgentDefinition
from . import states
from .states import State

PREFIX = "delegations"
REMOVE = f"{PREFIX}-remove"
_MOST_POSTED = forms.formsets.DEFAULT_MAX_NUM
_LONGEST_KEPT = 20_000
_SALT = "agents_app.stamp"


def most_open() -> int:
    """An agent with more delegations than this lists them a line each, and opens one on request.

    Each open one repeats the list of all agents, so fewer are open where that is long.
    """
    return 10 if AgentDefinition.objects.count() <= 100 else 3


@dataclass
class Edge:
    """One delegation."""

    pk: int | None
    values: dict[str, State]
    is_deleted: bool = False


@dataclass
class Draft:
    values: dict[str, State]
    edges: list[Edge] = field(default_factory=list)


@dataclass(frozen=True)
class Stamp:
    """What a form showed when it was opened. It travels in a hidden input, so the server keeps nothing."""

    draft: Draft
    at: datetime = field(default_factory=timezone.now)

    def dumps(self) -> str:
        values = {name: _digest(state) or state for name, state in self.draft.values.items()}
        content = [values, [asdict(edge) for edge in self.draft.edges], self.at.isoformat()]
        return signing.Signer(salt=_SALT).sign_object(content, compress=True)

    @classmethod
    def loads(cls, text: str, *others: Draft) -> Self | None:
        """Return None if it cannot be read. A long text travels as a digest, and is looked for in `others`."""
        try:
            values, edges, at = signing.Signer(salt=_SALT).unsign_object(text)
        except signing.BadSignature:
            return None
        for other in others:
            values |= {
                name: state for name, state in other.values.items() if name in values and _digest(state) == values[name]
            }
        return cls(Draft(values, [Edge(**edge) for edge in edges]), datetime.fromisoformat(at))


def _digest(state: State) -> str | None:
    if isinstance(state, str) and len(state) > _LONGEST_KEPT:
        return f"(a long text, {hashlib.sha256(state.encode()).hexdigest()[:32]})"
    return None


@dataclass(frozen=True)
class Layout:
    """The inputs that one user gets for one row."""

    form: forms.ModelForm[Any]
    """Unbound, on the stored row."""
    edge_fields: dict[str, forms.Field] = field(default_factory=dict)
    """Empty if the page has no delegations."""
    delegations: list[Any] = field(default_factory=list)
    may_change_edges: bool = False

    def stored(self) -> Draft:
        form = self.form
        values = {name: states.stored_state(each, form[name].initial) for name, each in form.fields.items()}
        edges = [
            Edge(
                row.pk,
                {
                    name: states.stored_state(each, row.serializable_value(name))
                    for name, each in self.edge_fields.items()
                },
            )
            for row in self.delegations
        ]
        return Draft(values, edges)

    def posted(self, data: QueryDict) -> Draft:
        """Read a post. A delegation that was sent without inputs has no values. One that was not sent is absent."""
        draft = Draft({name: states.posted_state(each, data, name) for name, each in self.form.fields.items()})
        if not self.edge_fields:
            return draft
        for number in range(min(_number(data.get(f"{PREFIX}-TOTAL_FORMS")) or 0, _MOST_POSTED)):
            prefix = f"{PREFIX}-{number}"
            pk, is_deleted = _number(data.get(f"{prefix}-id")), f"{prefix}-DELETE" in data
            values = {
                name: states.posted_state(each, data, f"{prefix}-{name}") for name, each in self.edge_fields.items()
            }
            if pk:
                draft.edges.append(Edge(pk, values if self.may_change_edges else {}, is_deleted))
            elif any(values.values()) and not is_deleted:
                draft.edges.append(Edge(None, values))
        draft.edges += [Edge(pk, {}, is_deleted=True) for pk in numbers(data.getlist(REMOVE))]
        return draft

    def as_post(self, draft: Draft, sent: QueryDict, opening: int | None = None) -> QueryDict:
        """Return what a browser would send for the draft. Whatever else is in `sent`, such as the button, stays."""
        data, own = sent.copy(), {*self.form.fields, PREFIX}
        for name in sent:
            if name.partition("-")[0] in own:
                del data[name]
        for name, each in self.form.fields.items():
            states.post(each, draft.values[name], data, name)
        if self.edge_fields:
            self._post_edges(draft.edges, data, opening)
        return data

    def _post_edges(self, edges: list[Edge], data: QueryDict, opening: int | None) -> None:
        stored = {edge.pk: edge.values for edge in self.stored().edges}
        shown, are_all_open = [], len(stored) <= most_open()
        for edge in sorted(edges, key=lambda edge: (edge.pk is None, edge.pk or 0)):
            if are_all_open or edge.pk in (None, opening) or edge.values != stored[edge.pk]:
                shown.append(edge)
            elif edge.is_deleted:
                data.appendlist(REMOVE, str(edge.pk))
        data[f"{PREFIX}-TOTAL_FORMS"] = str(len(shown))
        data[f"{PREFIX}-INITIAL_FORMS"] = str(sum(edge.pk is not None for edge in shown))
        for number, edge in enumerate(shown):
            data[f"{PREFIX}-{number}-id"] = str(edge.pk or "")
            if edge.is_deleted:
                data[f"{PREFIX}-{number}-DELETE"] = "on"
            for name, each in self.edge_fields.items():
                states.post(each, edge.values[name], data, f"{PREFIX}-{number}-{name}")


def numbers(texts: list[Any]) -> list[int]:
    """Return those of the posted texts that can be a row's key."""
    return [number for text in texts if (number := _number(text))]


def _number(text: Any) -> int | None:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 19 else None
