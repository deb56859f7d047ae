"""The routes for agents, tools and backends.

A request's body is one entry of a definition file, and is imported as one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiResponse, extend_schema_field, extend_schema_view
from rest_framework import serializers as s
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from .. import access
from ..connectors.tools import build_tool
from ..core.audience import audience_of
from ..core.definition_files import AgentEntry, BackendEntry, FileTool
from ..core.errors import ConfigurationError, Conflict, InvalidRequest, suggest
from ..core.jsonvalues import JSONObject, dumps
from ..core.schemas.output_models import schema_of
from ..core.tools.tool import status_line_of
from ..definitions import dependents, editing, exporting, importing, lookup, stamps
from ..definitions.transfer import switches
from ..models import AgentDefinition, Connection, DelegationBackend, ToolDefinition
from ..permissions import permission
from . import preconditions
from .base import View
from .describing import PAGING, page_of, route
from .outputs import Shape, value
from .preconditions import ETAG, FAILED, IF_MATCH

_ENTRY = "As in a definition file. Null for Python code, and without the permission to view it."
_WARNINGS = "Only in the answer to a write: what did not stop it, but may need attention."


class _Definition(Shape):
    name = s.CharField()
    description = s.CharField()
    definition = s.SerializerMethodField(help_text=_ENTRY)
    warnings = s.ListField(child=s.CharField(), required=False, help_text=_WARNINGS)

    @extend_schema_field({"type": ["object", "null"]})
    def get_definition(self, row: Any) -> JSONObject | None:
        try:
            allowed = self.context["request"].user.has_perm(permission("view", type(row)))
            return exporting.entry_of(row) if allowed else None
        except ConfigurationError:
            return None


class Agent(_Definition):
    kind = s.ChoiceField(AgentDefinition.Kind.values)
    is_active = s.BooleanField()
    input_schema = value()
    output_schema = value()
    chat = s.ChoiceField(["users", "public"], allow_null=True, help_text="Who may chat with it.")

    def to_representation(self, instance: AgentDefinition) -> JSONObject:
        source = lookup.class_or_row(instance)
        contract = {"input_schema": source.input_schema, "output_schema": schema_of(source.output_schema)}
        return {**super().to_representation(instance), **contract, "chat": audience_of(source) or None}


class Tool(_Definition):
    kind = s.ChoiceField(ToolDefinition.Kind.values)
    is_active = s.BooleanField()
    input_schema = s.DictField(allow_null=True)
    annotations = s.DictField(allow_null=True)
    status_line = s.CharField(help_text="What a customer in a chat reads while it runs.")
    problem = s.CharField(allow_null=True, help_text="Why it cannot be used.")

    def to_representation(self, instance: ToolDefinition) -> JSONObject:
        try:
            tool = build_tool(lookup.find_tool(instance))
            published: JSONObject = {"input_schema": tool.input_schema, "annotations": tool.annotations}
            published["status_line"] = status_line_of(tool)
        except ConfigurationError as error:
            published = {"annotations": None, "problem": error.message}
        return {**super().to_representation(instance), **published}


class SavedBackend(_Definition):
    provider = s.CharField()
    model = s.CharField()
    options = s.DictField()
    fallbacks = s.ListField()
    cascade = s.DictField(allow_null=True, help_text="Null unless cheaper backends draft before this one is asked.")


class _Definitions(View):
    lookup_value_regex = "[A-Za-z0-9_-]+"
    lookup_field = "name"
    model: Any
    shape: Any
    section: str

    def list(self, request: Request) -> Response:
        return self.page(self.rows(), self.shape, "name")

    def retrieve(self, request: Request, name: str) -> Response:
        return self._show(get_object_or_404(self.rows(), name=name))

    def create(self, request: Request) -> Response:
        access.require(request.user, permission("add", self.model))
        entry = self._entry()
        preconditions.check(request, None)
        with dependents.protected() as outcome:
            if self.model.objects.filter(name=str(entry.get("name")).replace("\0", "")).exists():
                raise Conflict(f'"{entry["name"]}" exists. Use PUT or PATCH to change it.')
            saved = self._save(entry, 201)
        return _with_warnings(saved, outcome)

    def update(self, request: Request, name: str) -> Response:
        with self._writing(name, "change") as (_, outcome):
            saved = self._save(self._named(self._entry(), name))
        return _with_warnings(saved, outcome)

    def partial_update(self, request: Request, name: str) -> Response:
        with self._writing(name, "change") as (row, outcome):
            if (
                hasattr(row, "is_active")
                and self._entry().keys() == {"is_active"}
                and self._entry()["is_active"] is False
            ):
                # Skip the import, so that a faulty definition can always be switched off.
                row.is_active = False
                row.save(update_fields=["is_active"])
                stamps.log_api_write(request.user, row, "PATCH")
                saved = self._show(row)
            else:
                entry = {**(exporting.entry_of(row) or {}), **self._entry()}
                saved = self._save(self._named({key: given for key, given in entry.items() if given is not None}, name))
        return _with_warnings(saved, outcome)

    def destroy(self, request: Request, name: str) -> Response:
        with self._writing(name, "delete") as (row, _):
            stamps.log_api_write(request.user, row, "DELETE")
            editing.delete(row)
        return Response(status=204)

    def rows(self) -> QuerySet[Any]:
        access.require(self.request.user, permission("view", self.model))
        lookup.mirror_python()
        return self.model.objects.all()  # type: ignore[no-any-return]

    def document(self, entry: JSONObject) -> JSONObject:
        return {self.section: [entry]}

    @contextmanager
    def _writing(self, name: str, action: str) -> Iterator[tuple[Any, dependents.Outcome]]:
        """Yield the row, which matches If-Match and which nobody else can change until the block ends."""
        self._own(name, action)
        if action == "change":
            self._entry()  # Read the body now, so that a slow client cannot keep other editors waiting.
        with dependents.protected() as outcome:
            stamps.lock(self._own(name, action))
            if "If-Match" in self.request.headers:
                preconditions.check(self.request, self._show(self._own(name, action))["ETag"])
            yield self._own(name, action), outcome

    def _own(self, name: str, action: str) -> Any:
        access.require(self.request.user, permission(action, self.model))
        row = get_object_or_404(self.model, name=name)
        if lookup.is_python(row):
            raise Conflict(f'"{name}" is written in Python, and can be changed only there.')
        return row

    def _entry(self) -> JSONObject:
        if not isinstance(self.request.data, dict):
            raise InvalidRequest("The body must be a JSON object.")
        return dict(self.request.data)

    def _named(self, entry: JSONObject, name: str) -> JSONObject:
        if entry.get("name", name) != name:
            raise InvalidRequest("A definition can be renamed only in the admin.")
        return {**entry, "name": name}

    def _save(self, entry: JSONObject, status: int = 200) -> Response:
        if hasattr(self.model, "is_active") and not isinstance(entry.get("is_active", True), bool):
            raise InvalidRequest("is_active must be true or false.")  # An entry would take null for "left out".
        keys = switches.GROUP_KEYS if self.model is AgentDefinition else ()
        cleared = [key for key in keys if self._entry().get(key, ()) is None]
        report = importing.load_for(self.request.user, self.document(entry), note=stamps.THROUGH_THE_API)
        row = self.model.objects.filter(name=entry["name"])
        for key in cleared:
            getattr(row.get(), key).clear()
            if key == "groups":
                row.update(is_restricted=False)
        stamps.log_api_write(self.request.user, row.get(), str(self.request.method))
        saved = self._show(row.get(), status)
        saved.data["warnings"] = report.warnings
        return saved

    def _show(self, row: Any, status: int = 200) -> Response:
        shown = self.shape(row, context={"request": self.request}).data
        # The tag covers the body too, which names other rows, so that it also serves for If-None-Match.
        return Response(shown, status, headers={"ETag": f'"{stamps.stamp_of(row, dumps(shown))}"'})


def _with_warnings(saved: Response, outcome: dependents.Outcome) -> Response:
    """Add the warnings about the definition's users, which are known only once the protected block has ended."""
    own = saved.data.get("warnings", [])
    saved.data["warnings"] = [*own, *(line for line in outcome.warnings if not line.endswith(tuple(own)))]
    return saved


def _described(noun: str, shape: Any, entry: Any, example: JSONObject) -> Any:
    body = {"application/json": entry}
    return extend_schema_view(
        list=route(f"List {noun}s", {200: page_of(shape)}, *PAGING),
        retrieve=route(f"Read one {noun}", {200: shape}, ETAG),
        create=route(f"Create one {noun}", {201: shape, **FAILED}, ETAG, IF_MATCH, body=body, example=example),
        update=route(f"Replace one {noun}", {200: shape, **FAILED}, ETAG, IF_MATCH, body=body, example=example),
        partial_update=route(
            f"Change some keys of one {noun}. Null resets a key",
            {200: shape, **FAILED},
            ETAG,
            IF_MATCH,
            body={"application/json": {"type": "object"}},
            example={"description": "A better description."},
        ),
        destroy=route(
            f"Delete one {noun} that nothing uses",
            {204: OpenApiResponse(description="Gone."), **FAILED},
            IF_MATCH,
            write=True,
        ),
    )


@_described("agent", Agent, AgentEntry, {"name": "greeter", "instructions": "Greet the customer."})
class Agents(_Definitions):
    model, shape, section = AgentDefinition, Agent, "agents"

    def rows(self) -> QuerySet[Any]:
        user, view = self.request.user, permission("view", self.model)
        if not access.can_start(user):
            access.require(user, access.START, view)
        lookup.mirror_python()
        found = self.model.objects.all() if user.has_perm(view) else access.runnable_agents(user)
        return found.prefetch_related("groups", "granted_groups", *lookup.spec_prefetches())


@_described(
    "tool", Tool, FileTool, {"name": "count_orders", "connection": "shop", "sql": "SELECT count(*) FROM orders"}
)
class Tools(_Definitions):
    model, shape, section = ToolDefinition, Tool, "tools"

    def rows(self) -> QuerySet[Any]:
        return super().rows().select_related("connection")

    def document(self, entry: JSONObject) -> JSONObject:
        """Wrap the tool in a definition file, together with the saved connection that it names."""
        tool = FileTool.parse(entry, "tool")
        saved = list(Connection.objects.filter(name=tool.connection).values("name", "kind", "location", "settings"))
        if not saved and tool.tool_class.connection_type:
            known = Connection.objects.values_list("name", flat=True)
            raise ConfigurationError(f'"connection" must name a saved connection. {suggest(tool.connection, known)}')
        return {"tools": [entry], "connections": saved}


@_described("backend", SavedBackend, BackendEntry, {"name": "cheap", "provider": "fast"})
class Backends(_Definitions):
    model, shape, section = DelegationBackend, SavedBackend, "delegation_backends"
