"""Saves a definition only if nobody has changed it since the form was opened, and only if its users still start."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from django.contrib import admin, messages
from django.contrib.admin.utils import flatten_fieldsets, unquote
from django.core.exceptions import PermissionDenied, TooManyFieldsSent
from django.db import transaction
from django.http import HttpRequest, HttpResponse, QueryDict
from django.template.response import TemplateResponse
from django.urls import reverse

from ... import access
from ...core.errors import AgentsError
from ...definitions import dependents, stamps
from ...models import AgentDefinition, Delegation
from ...permissions import permission
from ..forms import DefinitionForm
from . import merging
from .drafts import Draft, Edge, Layout, Stamp, numbers

STAMP, OPEN, PACKED = "_stamp", "_open", "_packed"
_MOST_PACKED = 50_000


@dataclass
class _Attempt:
    """One post on its way through the stock admin's view."""

    is_held: bool = False
    """Whether the form is only to be shown again."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    answer: Callable[[], HttpResponse] | None = None
    """Announces the save. It is called once the save is known to stand."""


class SafeSaving(admin.ModelAdmin[Any]):
    """Takes effect in an admin whose form is a `DefinitionForm`."""

    def __init__(self, model: Any, admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        if issubclass(self.form, DefinitionForm) and not self.change_form_template:
            self.change_form_template = "agents_app/admin/change_form.html"  # type: ignore[misc]

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, form_url: str = "", extra_context: Any = None
    ) -> Any:
        if not issubclass(self.form, DefinitionForm):
            return super().changeform_view(request, object_id, form_url, extra_context)
        context = dict(extra_context or {})
        show = partial(super().changeform_view, request, form_url=form_url, extra_context=context)
        if request.method != "POST":
            # Stamp first. If a change lands before the form is read, the stamp is then the older of the two.
            if (row := self._stored(request, object_id)) and self.has_change_permission(request, row):
                context["stamp"] = Stamp(self._layout(request, row).stored()).dumps()
            return show(object_id)
        return self._posted(request, object_id, show, context)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)  # A new class for each call.
        form.is_held, form.refusals = _attempt(request).is_held, _attempt(request).errors
        form.user = request.user
        return form

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        _attempt(request).warnings += form.warnings

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: str | None = None) -> HttpResponse:
        stock = partial(super().response_add, request, obj, post_url_continue)

        def answer() -> HttpResponse:
            self.added(request, obj)
            return stock()

        _attempt(request).answer = answer
        return HttpResponse()

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        _attempt(request).answer = partial(super().response_change, request, obj)
        return HttpResponse()

    def added(self, request: HttpRequest, row: Any) -> None:
        """Called after a new row is saved, when other editors no longer have to wait."""

    def _posted(
        self, request: HttpRequest, object_id: str | None, show: Callable[..., Any], context: dict[str, Any]
    ) -> Any:
        if not (self.has_change_permission(request) if object_id else self.has_add_permission(request)):
            raise PermissionDenied
        _unpack(request)
        attempt = request._agents_attempt = _Attempt()  # type: ignore[attr-defined]
        try:
            with dependents.protected() as outcome:
                if row := self._stored(request, object_id):
                    stamps.lock(row)
                if row := self._stored(request, object_id):
                    self._compare(request, row, context)
                elif object_id and numbers([object_id]) and request.POST.get(STAMP):
                    return self._deleted(request, object_id, show, context)
                page = show(object_id)
                transaction.set_rollback(attempt.answer is None)
        except AgentsError as error:
            attempt.is_held, attempt.errors = True, reasons(error)
            return show(object_id)
        if attempt.answer is None:
            return page
        for warning in dict.fromkeys([*attempt.warnings, *outcome.warnings]):
            self.message_user(request, warning, messages.WARNING)
        return attempt.answer()

    def _stored(self, request: HttpRequest, object_id: str | None) -> Any:
        return self.get_object(request, unquote(object_id)) if object_id else None

    def _layout(self, request: HttpRequest, row: Any) -> Layout:
        names = flatten_fieldsets(self.get_fieldsets(request, row))
        form = self.get_form(request, row, change=row is not None, fields=names)(instance=row)
        if not (inlines := self.get_inline_instances(request, row)):
            return Layout(form)
        [inline] = inlines
        fields = inline.get_formset(request, row).form.base_fields
        delegations = list(inline.get_queryset(request).filter(parent=row)) if row else []
        return Layout(form, fields, delegations, inline.has_change_permission(request, row))

    def _compare(self, request: HttpRequest, row: Any, context: dict[str, Any]) -> None:
        """If the post is stale, or asks to open a delegation, lay it over the stored row and hold it back."""
        layout, sent = self._layout(request, row), request.POST.get(STAMP, "")
        mine, theirs = layout.posted(request.POST), layout.stored()
        context["stamp"] = Stamp(theirs).dumps()
        stamp = Stamp.loads(sent, mine, theirs)
        # A script sends no stamp, and saves as long as the delegations that it names exist.
        is_unchecked = not sent and {edge.pk for edge in mine.edges} <= {None, *(edge.pk for edge in theirs.edges)}
        merge = merging.Merge(layout, theirs if is_unchecked else stamp.draft if stamp else None, mine, theirs)
        opening = numbers(request.POST.getlist(OPEN))
        # An import may have moved unchanged delegations to other rows, and then the posted keys are wrong.
        is_stale = bool(merge.changes or (stamp and stamp.draft.edges != theirs.edges))
        if is_stale or opening:
            request.POST = layout.as_post(merge.draft, request.POST, *opening[:1])  # type: ignore[assignment]
            _attempt(request).is_held = True
            context["opened_delegation"] = opening and opening[0]
        if is_stale:
            edits = stamps.edits_since(self.model, row.pk, stamp.at) if stamp else []
            context["stale"] = {"changes": merge.changes, "edits": edits}

    def _deleted(self, request: HttpRequest, object_id: str, show: Callable[..., Any], context: dict[str, Any]) -> Any:
        """Offer what was typed as a new row, and show as text whatever this user cannot add with the form."""
        layout = self._layout(request, None)
        mine = layout.posted(request.POST)
        stamp = Stamp.loads(request.POST[STAMP])
        sent = {edge.pk: edge for edge in mine.edges if edge.pk}
        known = {edge.pk: edge for edge in stamp.draft.edges} if stamp and layout.edge_fields else {}
        edges = [*(known | sent).values(), *(edge for edge in mine.edges if edge.pk is None)]
        values = [edge.values or known.get(edge.pk, edge).values for edge in edges if not edge.is_deleted]
        draft = Draft(mine.values, [Edge(None, each) for each in values if each])
        delegations = [line for edge in draft.edges for line in merging.describe(layout.edge_fields, edge.values)]
        deleted: dict[str, Any] = {"edits": stamps.edits_since(self.model, object_id, stamp.at) if stamp else []}
        context["deleted"] = deleted
        kinds = dict(getattr(layout.form.fields.get("kind"), "choices", ()))
        deleted["is_not_offered"] = bool(kinds) and not (mine.values["kind"] and mine.values["kind"] in kinds)
        if self.has_add_permission(request) and not deleted["is_not_offered"]:
            if self.model is AgentDefinition and not access.can_view(request.user, Delegation):
                deleted["has_unseen"] = True
            if not request.user.has_perm(permission("add", Delegation)):
                deleted["left_out"], draft.edges = delegations, []
            request.POST = layout.as_post(draft, request.POST)  # type: ignore[assignment]
            _attempt(request).is_held = True
            return show(None, form_url=reverse(f"admin:agents_app_{self.opts.model_name}_add"))
        typed = [*merging.describe(layout.form.fields, draft.values), *delegations]
        context |= {**self.admin_site.each_context(request), "opts": self.opts, "title": "Not saved", "typed": typed}
        return TemplateResponse(request, "agents_app/admin/deleted.html", context)


def reasons(error: AgentsError) -> list[str]:
    return error.lines if isinstance(error, dependents.WouldBreak) else [error.message]


def _attempt(request: HttpRequest) -> _Attempt:
    return getattr(request, "_agents_attempt", None) or _Attempt()


def _unpack(request: HttpRequest) -> None:
    """Spread out the inputs that a large form sends as one, to stay under DATA_UPLOAD_MAX_NUMBER_FIELDS."""
    data: QueryDict = request.POST.copy()
    try:
        pairs = parse_qsl("&".join(data.pop(PACKED, [])), keep_blank_values=True, max_num_fields=_MOST_PACKED)
    except ValueError:
        raise TooManyFieldsSent(f"A definition's form may have at most {_MOST_PACKED:,} inputs.") from None
    for name, value in pairs:
        data.appendlist(name, value)
    request.POST = data  # type: ignore[assignment]
