"""Finds the sources that answers cite. They are read from the stored results, so no second copy needs erasing."""

from collections.abc import Iterable
from uuid import UUID

from django.db.models import Q

from ..core.jsonvalues import as_text
from ..core.tools import sources
from ..core.tools.sources import Source
from .journal import ToolCall
from .runs import Run


def cited_by(runs: Iterable[Run], last: Run) -> dict[UUID, list[Source]]:
    """Return each run's cited sources. The runs are `last`, others of its tree, or turns that came before it."""
    answers = {run: as_text(run.output) for run in runs if run.output is not None}
    markers = {marker for answer in answers.values() for marker in sources.markers_in(answer)}
    may_link = any("/" in answer for answer in answers.values())
    if not (markers or may_link):
        return {}
    calls = ToolCall.objects.filter(_seen_by(last), source_markers__isnull=False).order_by("finished_at", "position")
    if not may_link:  # Results can be large, so read only those that are cited.
        listed = calls.values_list("pk", "source_markers")
        calls = calls.filter(pk__in=[pk for pk, own in listed if markers.intersection(own)])
    rows = calls.values_list("run__root", "finished_at", "result", "source_markers")
    found = [(root, at, source) for root, at, result, own in rows for source in sources.read(result, set(own))]

    def known_to(run: Run) -> list[Source]:
        """Leave out what later turns found."""
        ended = run.finished_at
        return [source for root, at, source in found if root == run.root_id or not (at and ended) or at <= ended]

    return {run.pk: sources.cited(answer, known_to(run)) for run, answer in answers.items()}


def _seen_by(run: Run) -> Q:
    """Select the calls of the run's tree, of the turns before it, and of the sub-agents behind its copied steps."""
    at = run if run.pk == run.root_id else Run.objects.only("root", "thread", "turn", "origin").get(pk=run.root_id)
    roots = [at.pk]
    origins: list[UUID] = []
    while True:
        if at.turn > 1:
            earlier = Run.objects.filter(thread=at.thread, turn__gt=0, turn__lt=at.turn).order_by("turn")
            turns = list(earlier.only("origin"))
            roots += [turn.pk for turn in turns]
            at = turns[0] if turns else at
        if not (at.origin_id and (origin := Run.objects.filter(pk=at.origin_id).defer("pins").first())):
            return Q(run__root__in=roots) | Q(run__root__in=origins, run__parent__isnull=False)
        # A branch copies its origin's own calls, and a trial replays them, but neither takes those of sub-agents.
        origins.append(origin.root_id)
        at = origin
