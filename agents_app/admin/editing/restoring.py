"""What the admin asks before it restores a version, and what it says afterwards."""

from collections.abc import Iterator
from typing import Any

from django.core import signing
from django.utils import timezone
from django.utils.dateformat import format as format_date
from django.utils.dateparse import parse_datetime
from django.utils.html import format_html, format_html_join

from ... import access
from ...core.declared.connections import SPEC_KEYS
from ...core.errors import Conflict
from ...core.jsonvalues import JSONObject
from ...definitions import revisions, stamps
from ...definitions.backends import names
from ...models import AgentDefinition, Delegation, DelegationBackend, Revision, ToolDefinition
from ...permissions import permission
from ..base import link

_SIGNER_SALT = "agents_app.restore"


def stamp(agent: AgentDefinition) -> str:
    return signing.Signer(salt=_SIGNER_SALT).sign_object([timezone.now().isoformat(), stamps.stamp_of(agent)])


def check_stamp(agent: AgentDefinition, sent: str) -> None:
    """Raise Conflict if the agent has changed since the page with this stamp was opened. A script sends none."""
    if not sent:
        return
    try:
        opened_at, digest = signing.Signer(salt=_SIGNER_SALT).unsign_object(sent)
    except signing.BadSignature:
        raise Conflict("the page was out of date. Check the versions below, then restore again.") from None
    if digest != stamps.stamp_of(agent):
        edits = stamps.edits_since(AgentDefinition, agent.pk, parse_datetime(opened_at) or timezone.now())
        who = "; ".join(map(_by, edits))
        raise Conflict(
            f"someone else changed this agent after you opened the page{f' ({who})' if who else ''}. "
            "Check the latest versions below, then restore again."
        )


def is_allowed(user: Any, revision: Revision, latest: Revision | None) -> bool:
    """Whether the user has the permissions for everything that restoring this revision would change."""
    wanted = revision.entry.get("delegations", [])
    stored = latest.entry.get("delegations", []) if latest else []
    needs = {
        "add": len(wanted) > len(stored),
        "delete": len(wanted) < len(stored),
        "change": any(one != other for one, other in zip(wanted, stored, strict=False)),
    }
    needed = [permission(action, Delegation) for action, is_needed in needs.items() if is_needed]
    return bool(user.has_perms([access.EDIT_AGENTS, *needed]))


def what_is_left(user: Any, wanted: Revision, now: Revision | None, *, has_changed: bool) -> str:
    """Name what still differs from the wanted version after a restore, because other agents share it."""
    shared = list(dict.fromkeys(_shared_differences(user, wanted, now))) if now else []
    listed = format_html_join(", ", "{}", ([each] for each in shared))
    if has_changed:
        said = "It still differs in what is shared with other agents, which was left as it is now: {}."
        return format_html(said, listed) if shared else ""
    if not shared:
        return f"Nothing was changed, because the agent's own settings are already those of version {wanted.number}."
    return format_html(
        "Nothing was changed. Version {} differs only in what is shared with other agents, and restoring leaves that "
        "alone: {}. To go back, change it there.",
        wanted.number,
        listed,
    )


def _shared_differences(user: Any, wanted: Revision, now: Revision) -> Iterator[str]:
    def named(model: Any, name: str, noun: str) -> str:
        row = model.objects.filter(name=name).first()
        return format_html("the {} {}", noun, link(user, row) if row else name)

    old, new = wanted.version.spec, now.version.spec
    # Match tools by key, because they may have been renamed.
    old_tools = {wanted.links["tooldefinition"].get(tool["name"]): tool for tool in old.get("tools", ())}
    for tool in new.get("tools", ()):
        pk = now.links["tooldefinition"].get(tool["name"])
        if _differ(before := old_tools.get(pk, {}), tool, "name", "module", "declared"):
            yield named(ToolDefinition, tool["name"], "tool")
        if (
            _differ(before, tool, *SPEC_KEYS)
            and (row := ToolDefinition.objects.filter(pk=pk).first())
            and row.connection
        ):
            yield format_html("the connection {}", link(user, row.connection))
    default = _changed_backends(now.entry.get("default_backend"), *map(revisions.default_of, (wanted, now)))
    yield from (named(DelegationBackend, name, "backend") for name in default)
    edges = (each.get("delegations", ()) for each in (old, new, now.entry))
    for before, edge, written in zip(*edges, strict=False):
        is_served_otherwise = _differ(before, edge, "backend", "backend_name")
        if is_served_otherwise and isinstance(written.get("backend"), str):
            yield named(DelegationBackend, written["backend"], "backend")
        changed = _changed_backends(written.get("backend"), before.get("backend"), edge.get("backend"))
        yield from (named(DelegationBackend, name, "backend") for name in changed)
        has_other_default = is_served_otherwise and "backend" not in written
        if has_other_default or _differ(before, edge, "agent", "description", "input_schema"):
            yield named(AgentDefinition, edge["agent"], "sub-agent")
    if _differ(old, new, "prompts") or (not now.entry.get("instructions") and _differ(old, new, "instructions")):
        yield "the template files in agents/"


def _changed_backends(written: Any, old: JSONObject | None, new: JSONObject | None) -> list[str]:
    """Return the saved backends that make `written` come out as `new` today, where it came out as `old`."""
    if not isinstance(written, dict):
        return names.found_in(written) if old != new else []
    drafts = ((each or {}).get("cascade", {}).get("first", ()) for each in (written, old, new))
    return [name for name, was, now in zip(*drafts, strict=False) if isinstance(name, str) and was != now]


def _differ(old: JSONObject, new: JSONObject, *keys: str) -> bool:
    return any(old.get(key) != new.get(key) for key in keys)


def _by(edit: stamps.Edit) -> str:
    at = timezone.localtime(edit.at) if timezone.is_aware(edit.at) else edit.at
    return ", ".join(filter(None, [edit.author, format_date(at, "M j, H:i T"), edit.note]))
