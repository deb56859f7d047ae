"""The key by which a run refers to a row of the host's, whatever the type of its primary key."""

from base64 import b64encode
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django.apps import apps
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import ValidationError
from django.db.models import CompositePrimaryKey, Model

from ..core.errors import InvalidRequest
from ..core.jsonvalues import dumps, loads

LONGEST_KEY = 255


def columns(instance: Any) -> dict[str, Any]:
    """Return the values of `Run`'s columns that name this instance. A proxy counts as its concrete model."""
    if not isinstance(instance, Model):
        raise InvalidRequest(f"A run can be about a model instance only, not a {type(instance).__name__}.")
    return {"about_type_id": ContentType.objects.get_for_model(instance).pk, "about_id": _key(instance)}


def model_of(type_id: int | None) -> type[Model] | None:
    """Return the model, or None if there is none or its app has been removed."""
    if type_id is None:
        return None
    kind = ContentType.objects.get_for_id(type_id)
    try:
        return apps.get_model(kind.app_label, kind.model)
    except LookupError:
        return None


def load(type_id: int | None, key: str) -> Model | None:
    """Read the row as it is now, or return None if it is gone."""
    if (model := model_of(type_id)) is None:
        return None
    fields = _key_fields(model)
    try:
        parts = loads(key) if isinstance(model._meta.pk, CompositePrimaryKey) else [key]
        wanted = {field.attname: field.to_python(part) for field, part in zip(fields, parts, strict=True)}
    except (ValidationError, ValueError, TypeError):  # The model has had its primary key changed since.
        return None
    return model._base_manager.filter(**wanted).first()


def _key_fields(model: type[Model] | Model) -> list[Any]:
    return list(model._meta.pk_fields)


def _key(instance: Model) -> str:
    parts = [_text(field.to_python(getattr(instance, field.attname))) for field in _key_fields(instance)]
    return dumps(parts) if isinstance(instance._meta.pk, CompositePrimaryKey) else parts[0]


def _text(value: Any) -> str:
    """Write equal values alike, since an instance that was just created may hold another form than the database."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, Decimal):
        whole, _, fraction = f"{value:f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    if isinstance(value, bytes | memoryview):
        return b64encode(value).decode()
    return "" if value is None else str(value)
