"""Trying a tool or a model once, outside any run."""

import time
from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse

from .. import access, conf, limits, submissions
from ..connectors.tools import build_tool
from ..core.backend import Backend
from ..core.declared.kinds import DeclaredTool
from ..core.errors import AgentsError, ConfigurationError
from ..core.jsonvalues import JSONObject
from ..core.llm.types import Message, Request
from ..core.tool_calling import ToolCallingAgent
from ..core.tools.tool import Tool
from ..definitions import lookup, model_selection
from ..models import DelegationBackend, ToolDefinition
from ..runtime.control.try_model import try_model
from ..runtime.engine import invoke_tool
from ..runtime.infra.db import release_connections
from . import fields
from .base import PagesAdmin
from .editing.keys import Key, Keys
from .widgets import KeysField

_MODEL_SECONDS = 60


def can_be_tried(row: ToolDefinition) -> bool:
    try:
        _tool_to_try(row)
    except AgentsError:
        return False
    return True


def _tool_to_try(row: ToolDefinition) -> Tool:
    if not row.is_active:
        raise ConfigurationError(f'"{row.name}" is switched off. Switch it on to try it.')
    tool = build_tool(lookup.find_tool(row))
    if tool.needs_run:
        raise ConfigurationError("This tool works only inside a run.")
    if isinstance(tool, DeclaredTool) and tool.context_parameters:
        raise ConfigurationError(
            f'This tool takes "{tool.context_parameters[0].name}" from a run\'s context, which a page cannot set. '
            f"Try it with manage.py agents_tool {tool.name} --context JSON."
        )
    return tool


def tool_page(admin: PagesAdmin, request: HttpRequest, pk: str) -> HttpResponse:
    row = admin.row(request, pk, admin.has_change_permission)
    context: dict[str, Any] = {"original": row}
    try:
        tool = _tool_to_try(row)
        form = forms.Form(request.POST if request.method == "POST" else None)
        form.fields["arguments"] = KeysField(_inputs(tool))
        context |= {"tool": tool, "form": form}
        if form.is_valid():
            limits.count_write(request.user)
            arguments = form.cleaned_data["arguments"] or {}
            tool.validate(arguments)
            if tool.needs_approval(arguments):
                access.require(request.user, access.DECIDE)
            admin.log_change(request, row, "Tried it.")
            started = time.monotonic()
            context["outcome"] = invoke_tool.call_outside_run(tool, arguments, request.user)
            context["seconds"] = time.monotonic() - started
    except AgentsError as error:
        context["problem"] = error.message
    page = admin.page(request, "try_tool", f"Try {row}", **context)
    return submissions.acted(page) if "outcome" in context else page


def _inputs(tool: Tool) -> Keys:
    keys = []
    for name, schema in tool.input_schema["properties"].items():
        if "." not in name:
            schema = schema if isinstance(schema, dict) else {}
            kind = schema.get("type", "any")
            required = ", required" if name in tool.input_schema["required"] else ""
            label = f"{name} ({kind if isinstance(kind, str) else 'any'}{required})"
            keys.append(Key(name, label, "text" if kind == "string" else "value", hint=schema.get("description", "")))
    return Keys(tuple(keys), "Other arguments, as JSON")


def may_try_models(request: HttpRequest) -> bool:
    """Whether the user may send prompts from the admin.

    Anyone who can edit and run an agent could send the same prompts through it.
    """
    editing = (access.EDIT_AGENTS, "agents_app.change_delegationbackend")
    return request.user.has_perm(access.START) and any(map(request.user.has_perm, editing))


class ModelForm(forms.Form):
    provider = forms.ChoiceField(required=False, choices=fields.providers)
    model = forms.CharField(required=False, max_length=200, help_text="If empty, the provider's default.")
    backend = forms.ModelChoiceField(
        DelegationBackend.objects.all(), to_field_name="name", required=False, help_text="Laid over the two above."
    )
    prompt = forms.CharField(initial="Say hello in five words.", max_length=10_000, widget=forms.Textarea({"rows": 2}))


def provider_page(admin: PagesAdmin, request: HttpRequest) -> HttpResponse:
    if not may_try_models(request):
        raise PermissionDenied
    form = ModelForm(request.POST or None, initial={"backend": request.GET.get("backend")})
    context: dict[str, Any] = {"form": form, "known_models": fields.known_models()}
    if form.is_valid():
        try:
            limits.count_write(request.user)
            context |= _ask(request.user, **form.cleaned_data)
        except AgentsError as error:
            context["problem"] = conf.secrets().redact(error.message)
    hidden = conf.config().offline_providers.values()
    providers = [provider for name, provider in conf.providers().items() if name not in hidden]
    page = admin.page(request, "providers", "Providers", providers=providers, **context)
    return submissions.acted(page) if form.is_valid() else page


def _ask(user: Any, provider: str, model: str, backend: DelegationBackend | None, prompt: str) -> JSONObject:
    body = {"name": "try_it", "provider": provider or None, "model": model or None}
    agent = type("Trying", (ToolCallingAgent,), body, register=False)
    selection = model_selection.select(agent, lookup.find_backend(backend.name)[0] if backend else Backend(), {})
    selection.model.check()
    options = {**selection.agent.options, "timeout": _MODEL_SECONDS}
    release_connections()
    started = time.monotonic()
    request = Request(messages=(Message(role="user", text=prompt),), options=options)
    reply = try_model(selection, request, user=user, backend_name=backend.name if backend else "")
    seconds = time.monotonic() - started
    return {"reply": reply, "served": selection.model, "seconds": seconds, "is_cascade": backend and backend.cascade}
