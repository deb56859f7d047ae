"""Imports and exports definition files in the admin."""

from pathlib import PurePath
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from .. import access
from ..core.errors import AgentsError, ConfigurationError, blaming
from ..core.tomlfiles import LARGEST_FILE, decoded, parse_toml
from ..definitions import exporting, importing
from ..models import AgentDefinition, Connection, DelegationBackend, ToolDefinition

_MODELS = {
    "agents": AgentDefinition,
    "tools": ToolDefinition,
    "delegation_backends": DelegationBackend,
    "connections": Connection,
}


class ImportForm(forms.Form):
    file = forms.FileField(required=False, label="A definition file")
    text = forms.CharField(required=False, label="Or its text", widget=forms.Textarea({"rows": 16, "class": "json"}))
    name = forms.CharField(required=False, max_length=200, widget=forms.HiddenInput)


def download(admin: Any, request: HttpRequest, rows: list[Any]) -> HttpResponse:
    """Export the rows and everything they use. The user needs permission to view all of it."""
    document = exporting.Document()
    try:
        exporting.add_trees(document, [row for row in rows if isinstance(row, AgentDefinition)])
        tools = [row for row in rows if isinstance(row, ToolDefinition)]
        exporting.add_rows(document, tools, [row for row in rows if isinstance(row, DelegationBackend)])
        held = [model for section, model in _MODELS.items() if document.sections[section]]
        if not held:
            raise ConfigurationError("What is written in Python cannot be exported here.")
        for model in held:
            access.require(request.user, *access.view_permissions(model))
        text = document.as_toml()
    except AgentsError as error:
        admin.message_user(request, error.message, messages.ERROR)
        return _to_list(admin)
    name = rows[0].name if len(rows) == 1 else "definitions"
    headers = {"Content-Disposition": f'attachment; filename="{name}.toml"'}
    return HttpResponse(text, content_type="application/toml; charset=utf-8", headers=headers)


def import_page(admin: Any, request: HttpRequest) -> HttpResponse:
    if not (admin.has_add_permission(request) or admin.has_change_permission(request)):
        raise PermissionDenied
    form = ImportForm(request.POST or None, request.FILES or None)
    context: dict[str, Any] = {}
    if form.is_valid():
        upload, text, name = (form.cleaned_data[key] for key in ("file", "text", "name"))
        name = PurePath(upload.name if upload else name).name or "imported.toml"
        try:
            with blaming(name):
                raw = upload.read(LARGEST_FILE + 1) if upload else text.encode()
                # Put the upload into the text box, so that confirming imports what was checked without a second upload.
                form = ImportForm(initial={"text": decoded(raw), "name": name})
                data = parse_toml(raw)
            saving = "save" in request.POST
            report = importing.load_for(request.user, data, name=name, note=f"Imported {name}", check=not saving)
            if saving:
                admin.message_user(request, f"Imported {name}: {'; '.join(report.lines())}.")
                for warning in report.warnings:
                    admin.message_user(request, warning, messages.WARNING)
                return _to_list(admin)
            context["report"] = report
        except AgentsError as error:
            context["problem"] = error.message
    response: HttpResponse = admin.page(request, "import", "Import definitions", form=form, **context)
    return response


def _to_list(admin: Any) -> HttpResponse:
    return redirect(f"admin:agents_app_{admin.opts.model_name}_changelist")
