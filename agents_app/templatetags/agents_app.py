import json
from typing import Any

from django import template

from .. import access
from ..display import markup, values
from ..models import Approval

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
