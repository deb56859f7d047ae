"""The page that imports chosen operations of an OpenAPI file as tools."""

from pathlib import PurePath

from django import forms
from django.contrib import messages
from django.core import signing
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from ..core.errors import AgentsError, ConfigurationError, blaming
from ..core.jsonvalues import JSONObject
from ..core.openapi.api import Api
from ..core.openapi.reading import LARGEST_FILE, read_document
from ..core.tomlfiles import decoded
from ..core.tools.tool import TOOLS
from ..definitions import importing
from ..limits import MAX_BODY_BYTES
from ..models import Connection, ToolDefinition
from .base import PagesAdmin

_SALT = "agents_app.openapi"
_LARGEST_KEPT = MAX_BODY_BYTES - 200_000  # The rest of a request's body is for the ticked names.


class UploadForm(forms.Form):
    file = forms.FileField(required=False, label="OpenAPI file", help_text="Version 3.0 or 3.1, as JSON or YAML.")
    base_url = forms.CharField(
        required=False, label="Base URL", widget=forms.TextInput({"size": 60}), help_text="If empty, the file's server."
    )
    name = forms.CharField(required=False, max_length=100, label="Connection name", help_text="If empty, the title.")
    tool_prefix = forms.RegexField(
        r"\A[A-Za-z0-9_-]*\Z", max_length=30, required=False, help_text="Goes before each tool's name."
    )
    no_auth = forms.BooleanField(required=False, label="Send no credentials")
    kept = forms.CharField(required=False, widget=forms.HiddenInput)
    """The uploaded file, compressed, so that it need not be chosen again. The signature keeps out a zip bomb."""


def import_page(admin: PagesAdmin, request: HttpRequest) -> HttpResponse:
    if not admin.has_add_permission(request):
        raise PermissionDenied
    form = UploadForm(request.POST or None, request.FILES or None)
    context: JSONObject = {}
    if form.is_valid():
        values = form.cleaned_data
        try:
            filename, text = _file(values)
            form = UploadForm(initial={**values, "file": None, "kept": _kept(filename, text)})
            context["filename"] = filename
            with blaming(filename):
                chosen = {"name": values["name"], "base_url": values["base_url"], "prefix": values["tool_prefix"]}
                api = Api(read_document(text.encode()), with_auth=not values["no_auth"], taken=TOOLS.names(), **chosen)
            ticked = request.POST.getlist("operation")
            try:
                if "save" in request.POST:
                    return _save(admin, request, api, ticked, filename)
            except AgentsError as error:
                context["problem"] = error.message
            context |= _choices(api, ticked)
        except AgentsError as error:
            context["problem"] = error.message
    return admin.page(request, "openapi", "Import from OpenAPI", form=form, **context)


def _file(values: JSONObject) -> tuple[str, str]:
    if upload := values["file"]:
        with blaming(filename := PurePath(upload.name).name):
            return filename, decoded(upload.read(LARGEST_FILE + 1), LARGEST_FILE)
    try:
        filename, text = signing.loads(values["kept"], salt=_SALT)
    except signing.BadSignature:
        raise ConfigurationError("Choose a file.") from None
    return filename, text


def _kept(filename: str, text: str) -> str:
    kept = signing.dumps([filename, text], salt=_SALT, compress=True)
    if len(kept) > _LARGEST_KEPT:
        raise ConfigurationError(f"{filename} is too large for this page. Use manage.py agents_import_openapi.")
    return kept


def _choices(api: Api, ticked: list[str]) -> JSONObject:
    result = api.convert(api.operations)
    about = {tool["name"]: tool["description"].partition("\n")[0] for tool in result.definitions["tools"]}
    reasons = {name: f"Cannot be imported: {reason}" for name, reason in result.left_out.items()}
    for name in _existing(api):
        reasons[name] = "A tool of this name exists. To import it beside that one, give a prefix."
    rows = [
        {"operation": each, "about": about.get(each.name), "reason": reasons.get(each.name), "on": each.name in ticked}
        for each in api.operations
    ]
    return {"api": api, "rows": rows, "variables": result.variables}


def _existing(api: Api) -> set[str]:
    return set(ToolDefinition.objects.values_list("name", flat=True)) & {each.name for each in api.operations}


def _save(admin: PagesAdmin, request: HttpRequest, api: Api, ticked: list[str], filename: str) -> HttpResponse:
    """Only add. What staff have since decided about a tool or a connection must outlast a second import."""
    if not ticked:
        raise ConfigurationError("Tick the operations to import.")
    with blaming(filename):
        operations = api.find(ticked)
    if existing := _existing(api) & {each.name for each in operations}:
        raise ConfigurationError(f"Nothing was imported, because these tools exist: {', '.join(sorted(existing))}.")
    result = api.convert(operations)
    for name, reason in result.left_out.items():
        raise ConfigurationError(f"{name} cannot be imported: {reason}")
    warnings: list[str] = []
    connections = [_saved_or_new(each, warnings) for each in result.definitions["connections"]]
    definitions = {**result.definitions, "connections": connections}
    report = importing.load_for(request.user, definitions, name=filename, note=f"Imported {filename}")
    for row in ToolDefinition.objects.filter(name__in=[each.name for each in operations]):
        admin.log_addition(request, row, f"Imported from {filename}.")
    admin.message_user(request, f"Imported {len(operations)} of the operations in {filename}. Give them to an agent.")
    for warning in (*warnings, *report.warnings):
        admin.message_user(request, warning, messages.WARNING)
    return redirect("admin:agents_app_tooldefinition_changelist")


def _saved_or_new(wanted: JSONObject, warnings: list[str]) -> JSONObject:
    """Keep a saved connection as it is, but for the OAuth scopes that the new tools need."""
    saved = Connection.objects.filter(name=wanted["name"], kind=wanted["kind"]).first()
    if saved is None:
        return wanted
    if saved.location.rstrip("/") != wanted["location"].rstrip("/"):
        raise ConfigurationError(
            f'The connection "{saved.name}" exists, with another address. '
            "Give a new connection name, or that address as the base URL."
        )
    has, needs = saved.settings.get("auth", {}), wanted["settings"].get("auth", {})
    if (kind := has.get("type", "none")) != needs.get("type", "none"):
        warnings.append(
            f'The tools use the saved connection "{saved.name}". Its authentication stays "{kind}", '
            f'''where this import would have set "{needs.get("type", "none")}".'''
        )
    elif missing := [scope for scope in needs.get("scopes", ()) if scope not in has.get("scopes", ())]:
        has["scopes"] = [*has.get("scopes", ()), *missing]
    return {**wanted, "location": saved.location, "settings": saved.settings}
