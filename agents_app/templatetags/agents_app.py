import json
from datetime import datetime
from typing import Any

from django import template
from django.utils import dateformat, timezone
from django.utils.html import format_html

from .. import access
from ..display import markup, offers, values
from ..models import Approval, Run

register = template.Library()
register.filter("markdown", markup.markdown)
register.filter("highlighted", markup.highlighted)
register.filter("shown", values.shown)
register.filter("dollars", values.dollars)
register.filter("percent", values.percent)
register.filter("duration", values.duration)


@register.filter
def count(number: Any) -> str:
    return f"{number or 0:,}"


@register.filter
def may_decide(user: Any, approval: Approval) -> bool:
    return access.can_decide(user, approval)


@register.filter
def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


@register.simple_tag
def moment(when: datetime | None, seconds: bool = False) -> str:
    """Show a time in the server's zone, which it names. times.js changes it to the reader's."""
    if when is None:
        return ""
    # Without USE_TZ, a stored time has no zone and is in the server's.
    local = timezone.localtime(when if timezone.is_aware(when) else timezone.make_aware(when))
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
