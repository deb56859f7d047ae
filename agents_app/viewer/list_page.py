"""The page that lists and finds runs, and holds the form that starts one."""

from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from .. import access, finding
from ..models import Run
from ..runtime.infra import worker_health
from . import guards, listing
from .forms import StartForm

_SAMPLED = 500
_REFRESH_MS, _REFRESH_SEARCH_MS = 2_000, 30_000


def render(request: HttpRequest, form: StartForm | None = None, problem: str = "", status: int = 200) -> HttpResponse:
    listed, filters = access.listed_runs(request.user), finding.Filters(request.GET)
    chosen = {name: text for name in ("agent", "status") if (text := request.GET.get(name, "")).isprintable() and text}
    words = request.GET.get("q", "").replace("\0", "").strip()
    feedback = request.GET.get("feedback", "")
    is_search = bool(words or feedback) or not filters.is_valid() or any(filters.cleaned_data.values())
    # A search reaches sub-agents too, because a parent may have survived what happened to them.
    found = finding.search(filters.apply(listed), words) if is_search else listed.filter(parent=None)
    if feedback:
        found = finding.with_feedback(found, feedback, access.visible_feedback(request.user))
    if chosen.get("status") in Run.UNFINISHED:
        found = found.filter(finished_at=None)  # The same runs, but an index has these.
    after = _place(request)
    rows, end = listing.page_of(found.filter(**chosen), after, is_filtered=is_search or "status" in chosen)
    is_stalled = any(row.current.status == Run.Status.QUEUED for row in rows)
    context = {
        "rows": rows,
        "end": end,
        "is_narrowed": bool(is_search or chosen or after),
        "chosen": chosen,
        "statuses": Run.Status.values,
        "words": words,
        "feedback": feedback,
        "feedback_kinds": list(finding.FEEDBACK),
        "filters": filters,
        "is_search": is_search,
        "period": _period(filters),
        "zone": timezone.get_current_timezone_name(),
        "refresh_ms": str(_REFRESH_SEARCH_MS if is_search else _REFRESH_MS),
        "form": (form or _start_form(request, chosen.get("agent"))) if access.can_start(request.user) else None,
        "problem": problem,
        "notice": is_stalled and worker_health.outage_notice(),
        **_suggestions(listed),
    }
    return guards.show(request, "runs", context, status)


def _start_form(request: HttpRequest, agent: str | None) -> StartForm:
    form = StartForm(request.user, initial={name: request.GET.get(name) for name in ("agent", "backend")})
    if agent and agent not in form.agents:
        unavailable = ("", f'"{agent}" is switched off, or not yours to run')
        form.fields["agent"].widget.choices = [unavailable, *form.agents.items()]
    return form


def _place(request: HttpRequest) -> listing.Place | None:
    try:
        time = datetime.fromisoformat(request.GET.get("before", ""))
    except ValueError:
        return None
    if not (time.tzinfo and 1970 < time.year < 9999):
        return None
    with suppress(ValueError):
        return listing.Place(time, UUID(request.GET.get("before_id", "")))
    return listing.Place(time, UUID(int=0))


def _period(filters: finding.Filters) -> list[tuple[Any, datetime | None]]:
    """Return the fields From and To with their times. A link to an hour fills in both."""
    filters.is_valid()
    return [(filters[name], filters.cleaned_data.get(name)) for name in ("since", "until")]


def _suggestions(listed: QuerySet[Run]) -> dict[str, list[str]]:
    """Return the errors and models of the latest runs. Reading all runs would make each refresh slow."""
    failed = listed.filter(status=Run.Status.FAILED).values_list("error_code", flat=True)[:_SAMPLED]
    models = listed.values_list("model", flat=True)[:_SAMPLED]
    return {"error_codes": sorted(set(failed)), "models": sorted(set(models))}
