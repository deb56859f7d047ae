"""The pages that list an agent's versions, show what each changed, and restore one."""

import difflib
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from .. import access
from ..core.declared.connections import SPEC_KEYS
from ..core.errors import AgentsError
from ..core.jsonvalues import JSONObject
from ..core.tomlfiles import write_toml
from ..definitions import dependents, editing, revisions, stamps
from ..models import AgentDefinition, AgentVersion, Connection, Revision, ToolDefinition
from .base import PagesAdmin, admin_url
from .editing import restoring
from .editing.saving import STAMP

_PAGE = 20
_MARKS = {"+": "added", "-": "removed", "@": "gap"}


def history(admin: PagesAdmin, request: HttpRequest, pk: str) -> HttpResponse:
    agent = admin.row(request, pk, admin.has_view_permission)
    stamp = restoring.stamp(agent)
    revisions.record([agent])
    page = Paginator(agent.revisions.all(), _PAGE).get_page(request.GET.get("page"))
    # Fetch one extra revision, to compare the page's last revision with.
    rows = list(agent.revisions.select_related("version")[max(page.start_index() - 1, 0) : page.end_index() + 1])
    latest = agent.revisions.first()
    entries = [
        (
            row,
            diff(_as_saved(request, before), _as_saved(request, row)) if before else None,
            restoring.is_allowed(request.user, row, latest),
        )
        for row, before in zip(rows[:_PAGE], [*rows[1:], None], strict=False)
    ]
    return admin.page(
        request,
        "history",
        f"Versions of {agent}",
        original=agent,
        entries=entries,
        page=page,
        latest=page.paginator.count,
        stamp=stamp,
    )


def version(admin: PagesAdmin, request: HttpRequest, digest: str) -> HttpResponse:
    """Show one version.

    It is found by digest, so the page also works for deleted agents and for agents written in Python.
    """
    if not admin.has_view_permission(request):
        raise PermissionDenied
    found = get_object_or_404(AgentVersion, pk=digest)
    revision = found.revisions.exclude(agent=None).select_related("agent").first()
    agent = revision.agent if revision else AgentDefinition.objects.filter(name=found.name).first()
    stamp = agent and restoring.stamp(agent)
    revisions.record([agent] if agent else [])
    latest = agent.revisions.select_related("version").first() if agent else None
    spec = _as_saved(request, revision) if revision else _visible(request, found)
    return admin.page(
        request,
        "version",
        f"{found.name}, version {f'{revision.number} ({digest[:8]})' if revision else digest[:8]}",
        original=agent,
        revision=revision,
        text=write_toml(spec),
        changes=diff(spec, _as_saved(request, latest)) if latest else None,
        may_restore=revision and restoring.is_allowed(request.user, revision, latest),
        stamp=stamp,
        runs=access.listed_runs(request.user).filter(version=found).only("agent", "status", "created_at")[:10],
    )


def restore(admin: PagesAdmin, request: HttpRequest, pk: str, number: int) -> HttpResponse:
    agent = admin.row(request, pk, admin.has_change_permission)
    revision = get_object_or_404(Revision, agent=agent, number=number)
    if request.method != "POST":
        raise PermissionDenied
    try:
        with dependents.protected() as outcome:
            stamps.lock(agent)
            agent = admin.row(request, pk, admin.has_change_permission)
            restoring.check_stamp(agent, request.POST.get(STAMP, ""))
            before = stamps.stamp_of(agent)
            editing.restore(agent, revision, request.user)
            has_changed = stamps.stamp_of(agent) != before
    except AgentsError as error:
        admin.message_user(request, f"Version {number} cannot be restored: {error}", messages.ERROR)
        return redirect(admin_url(agent, "history"))
    if has_changed:
        admin.log_change(request, agent, f"Restored version {number}.")
        admin.message_user(request, f"Version {number} is restored.")
    if note := restoring.what_is_left(request.user, revision, agent.revisions.first(), has_changed=has_changed):
        admin.message_user(request, note, messages.WARNING)
    for warning in outcome.warnings:
        admin.message_user(request, warning, messages.WARNING)
    return redirect(admin_url(agent, "history"))


def diff(before: JSONObject, after: JSONObject) -> list[tuple[str, str]]:
    """Return a diff of two specs as (CSS class, line) pairs."""
    lines = list(
        difflib.unified_diff(write_toml(before).splitlines(), write_toml(after).splitlines(), lineterm="", n=2)
    )
    return [(_MARKS.get(line[0], "same"), "…" if line[0] == "@" else line) for line in lines[3:]]


def _as_saved(request: HttpRequest, revision: Revision) -> JSONObject:
    """Return the revision's spec with its default backend, which a run chooses when it starts and does not pin."""
    named = revision.entry.get("default_backend")
    default = {**({"name": named} if isinstance(named, str) else {}), **revisions.default_of(revision)}
    return {**_visible(request, revision.version), **({"default_backend": default} if default else {})}


def _visible(request: HttpRequest, found: AgentVersion) -> JSONObject:
    """Return the version's spec, without the tool and connection details that the user may not view."""
    keys = {"name"}
    for model, held in ((ToolDefinition, {"module", "declared"}), (Connection, set(SPEC_KEYS))):
        if access.can_view(request.user, model):
            keys |= held
    tools: list[Any] = [{key: tool[key] for key in tool if key in keys} for tool in found.spec.get("tools", ())]
    return {**found.spec, **({"tools": tools} if tools else {})}
