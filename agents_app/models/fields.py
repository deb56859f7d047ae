import json
from typing import Any

from django.core.validators import RegexValidator
from django.db import models

from ..core.jsonvalues import clean
from ..core.priority import NORMAL, PRIORITIES
from ..core.validation import NAME_RULE

validate_name = RegexValidator(r"\A[A-Za-z0-9_-]+\Z", f"Use {NAME_RULE}.")


class JSONTextField(models.JSONField):
    """JSON kept as text. PostgreSQL's jsonb reorders keys, rewrites 1e22 and rejects NUL."""

    def get_internal_type(self) -> str:
        return "TextField"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return None if value is None else clean(json.dumps(value, ensure_ascii=False, separators=(",", ":")))

    def save_form_data(self, instance: models.Model, data: Any) -> None:
        super().save_form_data(instance, self.get_default() if data is None and not self.null else data)


DOLLARS: dict[str, Any] = {"max_digits": 20, "decimal_places": 10}


def defaulting_to(value: Any) -> dict[str, Any]:
    """The options of a column that was added after a release, whose processes insert rows without it."""
    return {"default": value, "db_default": value}


PRIORITY: dict[str, Any] = {"max_length": 16, "choices": [(each, each) for each in PRIORITIES], **defaulting_to(NORMAL)}
