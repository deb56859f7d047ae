"""The part of a trial's page that recommends a backend, and its button."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, QueryDict

from ... import access
from ...core.agents import AGENTS
from ...core.errors import Conflict, InvalidRequest
from ...display import recommendation
from ...models import AgentDefinition, Trial
from ...trials import answers, applying, report, scoring
from ...trials.cascades import finding


def context(request: HttpRequest, found: report.Report) -> dict[str, Any]:
    try:
        searched = finding.find(found.table, _margin(request.GET))
    except InvalidRequest as error:
        messages.error(request, error.message)
        searched = finding.find(found.table)
    return {
        "finding": searched,
        "plot": recommendation.plot(searched),
        "snippet": recommendation.snippet(searched, found.trial),
        "margin_points": f"{searched.margin * 100:.10g}",
        "is_in_python": found.trial.agent in AGENTS,
    }


def apply(request: HttpRequest, trial: Trial) -> tuple[AgentDefinition, str]:
    table = answers.build(trial, access.visible_runs(request.user), access.tried_cases(request.user))
    searched = finding.find(table, _margin(request.POST))
    # Cases may have been erased since the page was shown.
    if searched.measured and searched.measured.backend.digest != request.POST["recommended"]:
        raise Conflict("The recommendation has changed since the page was shown. Nothing was applied.")
    return applying.apply_recommended(trial, searched, request.user)


def _margin(given: QueryDict) -> float | None:
    """The form gives it in points. A link may give it as a share, as the API does."""
    try:
        if points := given.get("points"):
            return scoring.check_margin(float(points) / 100)
        return scoring.check_margin(float(share)) if (share := given.get("margin")) else None
    except (ValueError, InvalidRequest):
        raise InvalidRequest("The margin must be from 0 to 100 points.") from None
