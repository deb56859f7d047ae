"""Refuses to delete a definition that something needs, and says what needs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.db import transaction
from django.http import HttpRequest

from ...core.errors import AgentsError, Conflict
from ...definitions import dependents, editing
from ...models import AgentDefinition, DelegationBackend
from .saving import reasons


class SafeDeleting(admin.ModelAdmin[Any]):
    delete_confirmation_template = "agents_app/admin/delete.html"
    delete_selected_confirmation_template = "agents_app/admin/delete_selected.html"

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        return _explaining(request, partial(super().delete_view, request, object_id, extra_context))

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        act = partial(super().response_action, request, *args, **kwargs)
        return _explaining(request, act) if "delete_selected" in request.POST.getlist("action") else act()

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, needed, protected = super().get_deleted_objects(objs, request)
        return deleted, counts, needed, getattr(request, "_agents_refusals", None) or _uses(objs) or protected

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        with self._checked(request, [obj]):
            super().delete_model(request, obj)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        with self._checked(request, list(queryset)):
            super().delete_queryset(request, queryset)

    @contextmanager
    def _checked(self, request: HttpRequest, rows: list[Any]) -> Iterator[None]:
        with dependents.protected() as outcome:
            # Look again, now that no other editor can start to use them.
            if uses := _uses(rows):
                raise Conflict(" ".join(uses))
            yield
        for warning in outcome.warnings:
            self.message_user(request, warning, messages.WARNING)


def _explaining(request: HttpRequest, view: Callable[[], Any]) -> Any:
    """Run a view that deletes. If that is refused, undo it with its log entry, and show the view's page with why."""
    if request.method != "POST":
        return view()
    try:
        with transaction.atomic():
            return view()
    except AgentsError as error:
        request._agents_refusals = reasons(error)  # type: ignore[attr-defined]
        return view()


def _uses(rows: Any) -> list[str]:
    going = {editing.user_name(row) for row in rows if isinstance(row, AgentDefinition | DelegationBackend)}
    found = {row: [name for name in editing.users_of(row) if name not in going] for row in rows}
    return [
        f"Used by: {user}{f', which needs {row}' if len(found) > 1 else ''}."
        for row, users in found.items()
        for user in users
    ]
