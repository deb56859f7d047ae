"""The cascades of a backend or an agent, with their figures and their pauses. The admin and the API share it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Q

from ..core.backend import Backend
from ..core.errors import AgentsError
from ..definitions import backends, from_rows, lookup, stamps
from ..models import AgentDefinition, CascadePause, DelegationBackend
from ..runtime.state import audits
from . import savings

Row = AgentDefinition | DelegationBackend


@dataclass(frozen=True)
class Use:
    """A cascade, as it is defined now, and an agent that it serves."""

    digest: str
    backend: str
    """Its saved name, or "" if it is inline."""
    agent: str


@dataclass(frozen=True)
class Line:
    use: Use
    record: savings.Record
    pause: CascadePause | None


def lines(user: Any, row: Row, days: int = savings.DAYS) -> list[Line]:
    """Return a line for each agent that the backend has served, or for each cascade that the agent uses."""
    uses = list(_uses(row))
    paused = _paused(row, uses)
    if isinstance(row, DelegationBackend):
        digest = digest_of(row)
        found = savings.records(user, {digest}, days) if digest else {}
        uses = [Use(digest, row.name, agent) for _, agent in sorted(found)]
    else:
        found = savings.records(user, {use.digest for use in (*uses, *paused)}, days)
    # Two backends with the same settings are one cascade.
    distinct = {(use.digest, use.agent): use for use in (*paused, *uses)}
    pauses = {(use.digest, use.agent): pause for use, pause in paused.items()}
    listed = [Line(use, found.get(key, savings.Record()), pauses.get(key)) for key, use in distinct.items()]
    return sorted(listed, key=lambda line: (line.use.agent, line.use.backend))


def standing_aside(rows: Iterable[DelegationBackend]) -> list[tuple[DelegationBackend, CascadePause]]:
    pauses = list(CascadePause.objects.filter(ended_at=None).order_by("agent"))
    digests = {row: digest_of(row) for row in rows} if pauses else {}
    return [(row, pause) for row, digest in digests.items() for pause in pauses if pause.digest == digest]


def put_back(user: Any, row: Row, **only: Any) -> list[CascadePause]:
    """End those of the row's pauses that have these values, record that in the admin's log, and return them."""
    pauses = _paused(row, _uses(row)).values()
    chosen = [each for each in pauses if all(getattr(each, key) == only[key] for key in only)]
    with transaction.atomic():
        ended = [each for each in chosen if audits.put_back(CascadePause.objects.filter(pk=each.pk))]
        for pause in ended:
            stamps.log_put_back(user, row, pause.agent)
    return ended


def digest_of(row: DelegationBackend) -> str:
    """Return "" for a backend that is no cascade, or that is faulty, since neither can serve a call as one."""
    with suppress(AgentsError):
        return backends.resolved(from_rows.read_backend(row)).digest if row.cascade else ""
    return ""


def _paused(row: Row, own: Iterable[Use]) -> dict[Use, CascadePause]:
    if isinstance(row, DelegationBackend):
        return {Use(pause.digest, row.name, pause.agent): pause for _, pause in standing_aside([row])}
    uses = {(use.digest, use.agent): use for use in own}
    about = Q(agent=row.name) | Q(digest__in=[digest for digest, _ in uses])
    found = {}
    for pause in CascadePause.objects.filter(about, ended_at=None):
        if use := uses.get((pause.digest, pause.agent)):
            found[use] = pause
        elif pause.agent == row.name and not _was_edited(pause):
            # Another agent's delegation, or a caller, chose this cascade for it.
            found[Use(pause.digest, pause.backend_name, pause.agent)] = pause
    return found


def _was_edited(pause: CascadePause) -> bool:
    """Whether its saved backend is now another cascade, which starts with a clean record."""
    saved = DelegationBackend.objects.filter(name=pause.backend_name).first()
    return bool(pause.backend_name) and (saved is None or digest_of(saved) != pause.digest)


def _uses(row: Row) -> Iterator[Use]:
    """Yield the cascades of the agent's default backend and of its delegations. The agent's page reports faults."""
    if isinstance(row, DelegationBackend):
        return
    with suppress(AgentsError):
        source = lookup.class_or_row(row)
        edges = lookup.agent_spec(source)[0].delegations
        served = [(*lookup.backend_for(source), row.name)]
        served += [(Backend.build(each.backend), each.backend_name, each.agent) for each in edges]
        yield from (Use(backend.digest, name, agent) for backend, name, agent in served if backend.cascade)
