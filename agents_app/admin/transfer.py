"""Imports and exports definition files in the admin."""

import hashlib
from pathlib import PurePath
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from .. import access
from ..core.errors import AgentsError, ConfigurationError, blaming
from ..core.tomlfiles import LARGEST_FILE, decoded, parse_toml
from ..definitions import exporting
from ..models import AgentDefinition, Connection, DelegationBackend, ModelProfile, ToolDefinition
from .editing import previews

_OTHER_FIELDS_BYTES = 2000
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
    shown = forms.CharField(required=False, widget=forms.HiddenInput)
    """A digest of the text that the page was shown with, which a new upload may replace."""
    previewed = forms.CharField(required=False, widget=forms.HiddenInput)

    def clean(self) -> None:
        upload, text = self.cleaned_data.get("file"), self.cleaned_data.get("text")
        if upload and text and _digest(text) != self.cleaned_data.get("shown"):
            raise forms.ValidationError("Give a file or text, not both. To import the file, clear the text.")


def _digest(text: str) -> str:
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()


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
        if document.sections["model_profiles"] and not access.can_view(request.user, ModelProfile):
            document.sections["model_profiles"].clear()
            document.note("Model profiles apply to these models. You may not view them, so they are not in this file.")
        text = document.as_toml()
    except AgentsError as error:
        admin.message_user(request, error.message, messages.ERROR)
        return _to_list(admin, request)
    name = rows[0].name if len(rows) == 1 else "definitions"
    headers = {"Content-Disposition": f'attachment; filename="{name}.toml"'}
    return HttpResponse(text, content_type="application/toml; charset=utf-8", headers=headers)


def import_page(admin: Any, request: HttpRequest) -> HttpResponse:
    if not (admin.has_add_permission(request) or admin.has_change_permission(request)):
        raise PermissionDenied
    form = ImportForm(request.POST or None, request.FILES or None)
    context: dict[str, Any] = {}
    if form.is_valid():
        upload, text, name, previewed = (form.cleaned_data[key] for key in ("file", "text", "name", "previewed"))
        name = PurePath(upload.name if upload else name).name or "imported.toml"
        try:
            with blaming(name):
                raw = upload.read(LARGEST_FILE + 1) if upload else text.encode()
                # Put the upload into the text box, so that confirming imports what was checked without a second upload.
                form = _filled_in(decoded(raw), name)
                data = parse_toml(raw)
            saving = "save" in request.POST
            preview = previews.attempt(request.user, data, name, save=saving, previewed=previewed)
            report = preview.report
            if preview.is_saved:
                admin.message_user(request, f"Imported {name}: {'; '.join(report.lines())}.")
                for warning in report.warnings:
                    admin.message_user(request, warning, messages.WARNING)
                return _to_list(admin, request)
            form.initial["previewed"] = preview.stamp
            context |= {"report": report, "is_stale": saving, "is_too_long": "text" not in form.initial}
        except AgentsError as error:
            context["problem"] = error.message
    response: HttpResponse = admin.page(request, "import", "Import definitions", form=form, **context)
    return response


def _filled_in(text: str, name: str) -> ImportForm:
    # A browser sends each line end as two bytes. Django limits a form's fields, but not its files.
    size, limit = len(text.encode()) + text.count("\n") + _OTHER_FIELDS_BYTES, settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    fits = limit is None or size <= limit
    return ImportForm(initial={"text": text, "name": name, "shown": _digest(text)} if fits else {})


def _to_list(admin: Any, request: HttpRequest) -> HttpResponse:
    if not admin.has_view_or_change_permission(request):
        return redirect("admin:index")
    return redirect(f"admin:agents_app_{admin.opts.model_name}_changelist")
