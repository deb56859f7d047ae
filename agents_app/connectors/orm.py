"""Looking up rows of a Django model, as the run's user."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import FieldDoesNotExist, ValidationError
from django.db import models
from django.utils import timezone

from ..core.declared.entry import ToolEntry
from ..core.declared.from_context import ContextParameter
from ..core.errors import ConfigurationError, ToolError, suggest
from ..core.jsonvalues import JSONObject, TruncatedRows
from ..core.schemas import closed_object
from ..core.tools.tool import ToolContext
from ..permissions import permission

DEFAULT_ROWS, MAX_ROWS = 20, 200
# Apps that tools may never read, because they hold credentials or have their own access rules.
_CLOSED_APPS = ("agents_app", "authtoken", "sessions")
_ORDERED = ("gte", "lte", "gt", "lt")


def readable_models() -> dict[str, Any]:
    return {m._meta.label: m for m in apps.get_models() if m._meta.app_label not in _CLOSED_APPS}


def readable_fields(model: Any) -> dict[str, Any]:
    """Return the model's own columns. Following a relation would bypass the related model's view permission."""
    return {field.name: field for field in model._meta.concrete_fields if field.name != "password"}


def possible_filters(model: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, field in readable_fields(model).items():
        kind = _schema(field)
        if kind is None:
            continue
        lookups: tuple[str, ...] = ()
        if isinstance(field, models.CharField | models.TextField):
            lookups = ("iexact", "icontains")
        elif not field.is_relation and (kind["type"] in ("integer", "number") or isinstance(field, models.DateField)):
            lookups = _ORDERED
        found |= dict.fromkeys([name, *(f"{name}__{lookup}" for lookup in lookups)], field)
    return found


class Lookup:
    def __init__(self, entry: ToolEntry) -> None:
        self.entry = entry
        by_label = {label.lower(): model for label, model in readable_models().items()}
        if entry.model.lower() not in by_label:
            raise ConfigurationError(f'unknown model "{entry.model}". {suggest(entry.model, readable_models())}')
        self.model = by_label[entry.model.lower()]
        _check_names("field", entry.fields, readable_fields(self.model))
        names = [*entry.filters, *(parameter.name for parameter in entry.parameters)]
        _check_names("filter", names, filters := possible_filters(self.model))
        self.filters = {name: filters[name] for name in names}
        self.owner_key = entry.owner_field and _owner_key(self.model, entry.owner_field)

    @property
    def input_schema(self) -> JSONObject:
        properties = {name: _describe(name, self.filters[name]) for name in self.entry.filters}
        rows = {"type": "integer", "minimum": 1, "maximum": MAX_ROWS, "default": DEFAULT_ROWS}
        return closed_object({**properties, "max_rows": rows}, [])

    @property
    def context_parameters(self) -> list[ContextParameter]:
        """The filters that the context fills. Each has the type of its field."""
        return [
            replace(each, schema={**each.schema, **(_schema(self.filters[each.name]) or {})})
            for each in self.entry.context_parameters
        ]

    def run(self, arguments: JSONObject, context: ToolContext) -> Any:
        needed, limit = permission("view", self.model), arguments.pop("max_rows")
        # Reload the user, because Django caches permissions on the object and a run can last for days.
        user = context.user and get_user_model()._default_manager.filter(pk=context.user.pk).first()
        if not (user and user.has_perm(needed)):
            raise ToolError(f"This tool needs a user with the permission {needed}.", code="forbidden")
        rows = self.model._default_manager.all()
        if self.owner_key:
            rows = rows.filter(pk__in=self.model._base_manager.filter(**{self.owner_key: user.pk}).values("pk"))
        try:
            rows = rows.filter(**{name: _value(self.filters[name], value) for name, value in arguments.items()})
            found = list((rows if rows.ordered else rows.order_by("pk")).values(*self.entry.fields)[: limit + 1])
        except (ValidationError, ValueError, OverflowError) as error:
            problem = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
            raise ToolError(f"Invalid filter: {problem}", code="invalid_arguments") from None
        return TruncatedRows.of(found, limit)


def _check_names(noun: str, names: list[str], known: dict[str, Any]) -> None:
    for name in names:
        if name not in known or name == "max_rows":
            raise ConfigurationError(f'"{name}" cannot be a {noun}. {suggest(name, known)}')


def _owner_key(model: Any, path: str) -> str:
    """Return the lookup of the user's primary key, which a foreign key with `to_field` does not hold itself."""
    try:
        for name in path.split("__"):
            field = model._meta.pk if name == "pk" else model._meta.get_field(name)
            model = field.related_model if field.is_relation else model if field.primary_key else None
    except (FieldDoesNotExist, AttributeError):
        model = None
    if model is None or model._meta.concrete_model is not get_user_model()._meta.concrete_model:
        raise ConfigurationError(f'owner_field "{path}" must lead to a user, as "owner" or "customer__user" might.')
    return f"{path}__pk" if field.is_relation else path


def _schema(field: Any) -> JSONObject | None:
    if field.is_relation:
        return _schema(field.target_field)
    if isinstance(field, models.DateField):
        return {"type": "string", "format": "date-time" if isinstance(field, models.DateTimeField) else "date"}
    kinds: dict[str, Any] = {
        "boolean": models.BooleanField,
        "integer": models.IntegerField,
        "number": models.FloatField | models.DecimalField,
        "string": models.CharField | models.TextField | models.UUIDField | models.TimeField,
    }
    return next(({"type": name} for name, classes in kinds.items() if isinstance(field, classes)), None)


def _describe(name: str, field: Any) -> JSONObject:
    lookup = name.removeprefix(field.name).strip("_")
    meaning = {"iexact": "equals, in any case", "icontains": "contains", "gte": "is at least", "lte": "is at most"}
    meaning |= {"gt": "is above", "lt": "is below", "": "equals"}
    choices = [value for value, _ in field.flatchoices if isinstance(value, str | int)] if not lookup else []
    described = {
        **(_schema(field) or {}),
        "description": f"Only rows whose {field.verbose_name} {meaning[lookup]} this.",
    }
    return {**described, "enum": choices} if choices else described


def _value(field: Any, value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("text cannot hold a NUL character.")
    value = field.to_python(str(value) if isinstance(field, models.DecimalField) else value)
    return timezone.make_aware(value) if isinstance(value, datetime) and timezone.is_naive(value) else value
