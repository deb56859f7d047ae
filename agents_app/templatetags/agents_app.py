import json
from contextlib import suppress
from datetime import datetime
from typing import Any

from django import template
from django.apps import apps
from django.contrib.admin.sites import all_sites
from django.urls import NoReverseMatch, reverse
from django.utils import dateformat, timezone
from django.utils.html import format_html

from .. import access, finding
from ..chat.view import claimed_agents
from ..chat.widget import embedding
from ..core.tools import sources
from ..display import drafts, markup, offers, values
from ..models import AgentDefinition, Approval, Run

register = template.Library()
register.filter("markdown", markup.markdown)
register.filter("highlighted", markup.highlighted)
register.filter("numbered", sources.number_sources)
register.filter("compared", drafts.compared)
register.filter("shown", values.shown)
register.filter("dollars", values.dollars)
register.filter("percent", values.percent)
register.filter("duration", values.duration)


@register.filter
def count(number: Any) -> str:
    return f"{number or 0:,}"


@register.filter
def awaited(run: Run) -> str:
    return "its drafts" if drafts.is_drafting(run) else run.get_waiting_for_display()


@register.filter
def may_decide(user: Any, approval: Approval) -> bool:
    return access.can_decide(user, approval)


@register.filter
def may_see_versions(user: Any) -> bool:
    return bool(user.is_staff and access.can_view(user, AgentDefinition))


@register.filter
def hour(when: datetime) -> str:
    return finding.hour_of(when)


@register.filter
def short_id(run: Run) -> str:
    return str(run.pk)[:8]


@register.filter
def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


@register.simple_tag
def moment(when: datetime | None, seconds: bool = False) -> str:
    """Show a time in the server's zone, which it names. times.js changes it to the reader's."""
    if when is None:
        return ""
    local = timezone.localtime(when)
    year = "" if local.year == timezone.now().year else " Y,"
    text = dateformat.format(local, f"M j,{year} H:i{':s' if seconds else ''} e")
    exact, precision = local.isoformat(timespec="seconds"), "seconds" if seconds else "minutes"
    return format_html('<time datetime="{}" data-local="{}">{}</time>', exact, precision, text)


@register.inclusion_tag("agents_app/_cancel.html", takes_context=True)
def cancel_form(context: template.Context, run: Run, page: str = "") -> dict[str, Any]:
    """Show the button that cancels the run, if the user can."""
    return {"run": run, "page": page, "may_cancel": not run.is_finished and access.can_steer(context["user"], run)}


@register.inclusion_tag("agents_app/_resume.html", takes_context=True)
def resume_form(context: template.Context, run: Run, page: str = "") -> dict[str, Any]:
    """Show the form that resumes a failed run, or say who can resume it."""
    posted = context["request"].POST
    return {"run": run, "page": page, "offer": offers.resumption(context["user"], run, posted), "posted": posted}


@register.simple_tag(takes_context=True)
def typed_for(context: template.Context, approval: Approval) -> Any:
    """Return what was posted, if the post was a decision on this approval, so that a refusal loses none of it."""
    request = context["request"]
    return request.POST if request.path == reverse("agents_app:decide", args=[approval.pk]) else {}


@register.simple_tag(takes_context=True)
def admin_url(context: template.Context) -> str:
    """Return the address of our part of the admin, if the host has one and it holds anything for the user."""
    request = context["request"]
    sites = list(all_sites) if apps.is_installed("django.contrib.admin") else []
    for site in sorted(sites, key=lambda site: (site.name != "admin", site.name)):
        with suppress(NoReverseMatch):
            if site.has_permission(request) and (found := site.get_app_list(request, "agents_app")):
                return str(found[0]["app_url"])
    return ""


@register.simple_tag(takes_context=True)
def site_chat_url(context: template.Context, agent: str) -> str:
    """Return the agent's page under /chat/, unless that is not mounted or the host's own view serves the agent."""
    if agent not in claimed_agents(context["request"]):
        with suppress(NoReverseMatch):
            return reverse("agents_app:chat", kwargs={"agent": agent})
    return ""


@register.simple_tag(takes_context=True)
def agent_chat(
    context: template.Context,
    agent: str,
    *,
    url: str = "",
    title: str = "",
    greeting: str | None = None,
    layout: str = "launcher",
    theme: str = "",
) -> str:
    """Put the customers' chat with an agent in the page."""
    request = getattr(context, "request", None) or context.get("request")
    return embedding.widget(request, agent, url=str(url), title=title, greeting=greeting, layout=layout, theme=theme)


@register.simple_tag(takes_context=True)
def agent_chat_nonce(context: template.Context) -> str:
    return embedding.nonce_of(getattr(context, "request", None))
