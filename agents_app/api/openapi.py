"""The OpenAPI schema, and its browser, served from the installed packages."""

import threading
from functools import cache
from importlib.resources import files
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import include, path, reverse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.settings import SPECTACULAR_DEFAULTS, patched_settings
from rest_framework.request import Request
from rest_framework.response import Response

from ..core.memory import CallStatus
from ..core.schemas import walk
from ..models import AgentDefinition, Approval, Callback, Event, Run, ServedCall, Step, ToolDefinition, Trial
from .base import View

_ASSETS = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}
_OWN = {
    "TITLE": "Agents API",
    "DESCRIPTION": "Start agents, follow their runs, and decide what waits for a person.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/",
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_GENERATE_CHOICE_DESCRIPTION": False,
    "ENUM_NAME_OVERRIDES": {
        "RunStatus": Run.Status.values,
        "CallStatus": [status.value for status in CallStatus],
        "TrialStatus": Trial.Status.values,
        "ServedCallStatus": ServedCall.Status.values,
        "OnFinishStatus": Callback.Status.values,
        "StepKind": Step.Kind.values,
        "EventKind": Event.Kind.values,
        "ApprovalKind": Approval.Kind.values,
        "AgentKind": AgentDefinition.Kind.values,
        "ToolKind": ToolDefinition.Kind.values,
    },
    "POSTPROCESSING_HOOKS": ["drf_spectacular.hooks.postprocess_schema_enums", f"{__name__}.untype_any"],
}
_lock = threading.Lock()


def untype_any(result: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
    """Remove the type of fields that take any JSON.

    drf-spectacular writes them as `oneOf: [{}, null]`. Null matches both, so `oneOf` would reject it.
    """
    for part in (part for schema in result["components"]["schemas"].values() for part in walk(schema)):
        if {} in part.get("oneOf", ()):
            del part["oneOf"]
    return result


@cache
def _document() -> dict[str, Any]:
    # Pass every setting, so that a host's own drf-spectacular settings have no effect here.
    fixed = {key: value for key, value in SPECTACULAR_DEFAULTS.items() if not key.startswith(("SERVE_", "DEFAULT_GEN"))}
    with _lock, patched_settings({**fixed, **_OWN}):
        generator: Any = SchemaGenerator(patterns=[path("", include("agents_app.api.urls"))])  # type: ignore[no-untyped-call]
        generator.coerce_path_pk = True
        return dict(generator.get_schema(public=True))


class Schema(View):
    schema = None
    loaded_by_pages = ("read",)

    def read(self, request: Request) -> Response:
        base = request.build_absolute_uri(reverse("agents_app:api-schema")).removesuffix("/schema/")
        return Response({**_document(), "servers": [{"url": base}]})


@login_required
@require_safe
def browser(request: HttpRequest) -> HttpResponse:
    return render(request, "agents_app/api_docs.html")


@login_required
@require_safe
@cache_control(private=True, max_age=3600)
def asset(request: HttpRequest, name: str) -> HttpResponse:
    """Serve a Swagger UI file. A view does it, so that the host need not install the sidecar app."""
    if name not in _ASSETS:
        raise Http404
    folder = files("drf_spectacular_sidecar") / "static" / "drf_spectacular_sidecar" / "swagger-ui-dist"
    return HttpResponse((folder / name).read_bytes(), content_type=f"{_ASSETS[name]}; charset=utf-8")
