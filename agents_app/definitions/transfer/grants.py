"""Keeps an import from letting anyone run an agent that the importing user could not run."""

from collections.abc import Iterable
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import QuerySet

from ...core.audience import is_wider
from ...core.errors import Forbidden
from ...models import AgentDefinition, Run
from ...permissions import permission
from .. import exposure
from .saving import Saver


def check(saver: Saver, label: str, row: AgentDefinition, wanted: set[Group]) -> None:
    """Refuse the new grants unless the user may give them, and report those that reach people at once."""
    granted = set(row.granted_groups.all())
    for group in sorted(wanted - granted, key=lambda group: group.name):
        granting = f'Granting "{row.name}" to the group "{group.name}"'
        if not saver.may("add", Run):
            raise Forbidden(f"{granting} needs the permission {permission('add', Run)}. Take it out of granted_groups.")
        if saver.user and row.is_restricted and not _is_let_in(saver.user, [*row.groups.all(), *granted]):
            raise Forbidden(f"{granting} needs someone who may run it. It is limited to groups that you are not in.")
        if count := _members([group]).count():
            saver.report.warnings.append(
                f'{label} is granted to the group "{group.name}", which has {count} member{"s" if count > 1 else ""} '
                "here. Its members need no permission to run it, with all its tools and sub-agents."
            )


def check_chat(saver: Saver, label: str, name: str, audience: str) -> None:
    """Refuse to open a chat to more people unless the user may, and report it. Call it before saving the agent."""
    if is_wider(audience, AgentDefinition.objects.filter(name=name).values_list("chat", flat=True).first() or ""):
        if not saver.may("add", Run):
            raise Forbidden(f'Opening "{name}" to chat needs the permission {permission("add", Run)}. Leave out chat.')
        saver.report.warnings.append(f"{label} {exposure.describe(audience)}")


def _is_let_in(user: Any, groups: Iterable[Group]) -> bool:
    return getattr(user, "is_superuser", False) or _members(groups).filter(pk=user.pk).exists()


def _members(groups: Iterable[Group]) -> QuerySet[Any]:
    model: Any = get_user_model()
    # A host's user model need not have Django's groups.
    has_groups = any(field.name == "groups" and field.related_model is Group for field in model._meta.many_to_many)
    found: QuerySet[Any] = model._base_manager.filter(groups__in=groups) if has_groups else model._base_manager.none()
    return found
