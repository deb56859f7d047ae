"""The form of a tool. It says what is missing or contradictory in its own words, before the file format's rules do."""

import json
from typing import Any

from django import forms

from ...connectors import orm, sql
from ...connectors.tools import check_tool
from ...core.declared.connections import Database, Service
from ...core.declared.entry import METHODS
from ...core.declared.kinds import TOOL_KINDS, DeclaredTool, written_kinds
from ...core.declared.placeholders import is_plain_select, writing_verb
from ...core.errors import ConfigurationError
from ...core.jsonvalues import as_text
from ...core.tools.compatibility import Compatibility
from ...definitions import from_rows
from ...models import ToolDefinition
from ...models.definitions import check_provider_or_vendor
from ..forms import DefinitionForm
from .choices import Checkboxes

_ONLY_READS = '"Only reads", under Safety,'


class ToolForm(DefinitionForm):
    hidden_kinds = set(ToolDefinition.Kind.values) - {cls.kind for cls in written_kinds()}
    openings = {"the SQL": "sql", "the path": "path", "the parameter": "parameters", "it needs": "connection"}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "method" in self.fields:
            self.fields["method"] = forms.ChoiceField(choices=[(m, m) for m in ("", *METHODS)], required=False)
        if "model" in self.fields:
            self._offer_models()

    def clean_parameters(self) -> Any:
        for row in self.cleaned_data["parameters"] or ():
            if row.get("type", "string") == "string" and "schema" not in row and row.get("default") is not None:
                # The input parses 12345 as a number, but this parameter is a string.
                row["default"] = as_text(row["default"])
        return self.cleaned_data["parameters"]

    def clean(self) -> Any:
        if not self.is_only_switched_off and (cls := TOOL_KINDS.get(self.cleaned_data.get("kind", ""))):
            self._check_own_section(cls)
            self._check_other_sections(cls)
        return super().clean()

    def check(self, row: ToolDefinition) -> None:
        if row.connection and row.kind == "sql":
            with self.at("connection"):
                database = from_rows.read_connection(row.connection)
            if isinstance(database, Database):
                with self.at("sql"):
                    self._check_writes(row, database)
        spec = from_rows.read_tool(row)
        if "compatible_with" in self.changed_data:
            with self.at("compatible_with"):
                rules = Compatibility.from_dict(row.compatible_with)
                for name, _ in rules.allowed | rules.excluded:
                    check_provider_or_vendor(name)
        self.warnings = check_tool(spec)

    def _check_own_section(self, cls: type[DeclaredTool]) -> None:
        given = self.cleaned_data
        marked = [key for key in cls.marker_keys if given.get(key)]
        if not marked and not self.errors.keys() & set(cls.marker_keys):
            self.add_error(cls.marker_keys[0], f"Fill in the section for a {cls.label} tool.")
        if len(marked) > 1:
            self.add_error(marked[1], f"{self.fields[marked[0]].label} is filled in too. Keep one of the two.")
        if "method" in cls.keys and given.get("method") == "":
            self.add_error("method", "Choose the method, such as GET or POST.")
        if "fields" in cls.keys and marked and given.get("fields") == []:
            self.add_error("fields", "Choose the fields that the tool may read, and its filters.")
        if cls.connection_type and "connection" in given and not given["connection"]:
            self.add_error("connection", "Choose the connection that this tool uses.")

    def _check_other_sections(self, cls: type[DeclaredTool]) -> None:
        unused = {key for other in written_kinds() for key in other.keys} - set(cls.keys)
        # A script uses the base URL too. On other kinds a file may have stored one, which need not block other edits.
        if cls.connection_type is Service or not {"kind", "base_url"} & set(self.changed_data):
            unused.discard("base_url")
        if not cls.connection_type:
            unused.add("connection")
        if not cls.takes_parameters:
            unused.add("parameters")
        for key in [key for key in self.fields if key in unused and self.cleaned_data.get(key)]:
            self.add_error(key, f"The kind is {cls.label}, which does not use this. Clear it, or change the kind.")
        says_it_writes = (self.cleaned_data.get("annotations") or {}).get("read_only_hint") is False
        if cls.kind == "model" and says_it_writes and {"kind", "annotations"} & set(self.changed_data):
            self.add_error("annotations", f'A {cls.label} tool can only read, so "Only reads" cannot be No.')

    def _check_writes(self, row: ToolDefinition, database: Database) -> None:
        dialect, stated = sql.dialect_of(database), (row.annotations or {}).get("read_only_hint")
        if stated is not False and (verb := writing_verb(row.sql, dialect)):
            raise ConfigurationError(
                f"{verb} changes data, but this tool counts as read-only. Set {_ONLY_READS} to No, or write a SELECT."
            )
        if database.connector and stated is None and not is_plain_select(row.sql, dialect):
            raise ConfigurationError(f"A connector cannot tell whether this writes. Set {_ONLY_READS} to Yes or No.")

    def _offer_models(self) -> None:
        known = orm.readable_models()
        stored = next((label for label in known if label.lower() == self.instance.model.lower()), "")
        self.initial["model"] = stored
        model = known.get(self.data.get("model", stored))
        finders = {"fields": orm.readable_fields, "filters": orm.possible_filters}
        offered = {label: {name: list(find(each)) for name, find in finders.items()} for label, each in known.items()}
        self.fields["model"] = forms.ChoiceField(
            choices=[(label, label) for label in ("", *sorted(known))],
            required=False,
            widget=forms.Select({"data-offers": json.dumps(offered)}),
        )
        for name, find in finders.items():
            choices = [(each, each) for each in find(model)] if model else []
            self.fields[name] = forms.MultipleChoiceField(
                label=self.fields[name].label, choices=choices, required=False, widget=Checkboxes
            )
