"""A cascade's figures on the pages of backends and agents, and the button that puts one back in use."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from ... import access
from ...display import cascades, savings
from ...models import DelegationBackend
from ..base import NamedAdmin, admin_url
from ..editing.drafts import numbers


class ShowsCascades(NamedAdmin):
    def get_urls(self) -> list[URLPattern]:
        name = f"{self.opts.model_name}_put_back"
        return [self.route("<int:pk>/put-back/", ShowsCascades._put_back, name), *super().get_urls()]

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        # Reload the row, because an invalid form has already written its values onto the instance.
        if row := kwargs.get("obj") and self.model.objects.filter(pk=kwargs["obj"].pk).first():
            lines = cascades.lines(request.user, row)
            is_backend = isinstance(row, DelegationBackend)
            paused = [(line.use.backend, line.pause) for line in lines if line.pause]
            context["pauses"] = [self._notice(request, row, backend, pause) for backend, pause in paused]
            if lines or (is_backend and row.cascade):
                context["cascades"] = {
                    "lines": lines,
                    "names_backends": not is_backend,
                    "days": savings.DAYS,
                    "least_to_calibrate": savings.LEAST_TO_CALIBRATE,
                    "sees_all": request.user.has_perm(access.SEE_ALL),
                }
        return super().render_change_form(request, context, *args, **kwargs)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if self.model is DelegationBackend:
            paused = cascades.standing_aside(DelegationBackend.objects.exclude(cascade=None))
            notices = [self._notice(request, row, row.name, pause) for row, pause in paused]
            extra_context = {"pauses": notices, **(extra_context or {})}
        return super().changelist_view(request, extra_context)

    def _notice(self, request: HttpRequest, row: Any, backend: str, pause: Any) -> dict[str, Any]:
        url = admin_url(row, "put_back") if self.has_change_permission(request) else ""
        return {"backend": backend, "pause": pause, "url": url}

    def _put_back(self, request: HttpRequest, pk: str) -> HttpResponse:
        row = self.row(request, pk, self.has_change_permission)
        if request.method != "POST":
            raise PermissionDenied
        # The form names its pause, so that an old page cannot end a later one.
        chosen = next(iter(numbers(request.POST.getlist("pause"))), None)
        if ended := cascades.put_back(request.user, row, pk=chosen):
            self.message_user(request, f'The cascade is back in use for "{ended[0].agent}", and audits start afresh.')
        else:
            self.message_user(request, "That pause had already ended, so nothing was changed.", messages.INFO)
        return redirect(admin_url(row))
