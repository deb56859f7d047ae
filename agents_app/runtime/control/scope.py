"""Whom a run is for and what it is about. The server chooses both, and children, branches and trials inherit them."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from django.contrib.contenttypes.models import ContentType
from django.db.models import Model

from ...core.errors import InvalidRequest, shorten
from ...core.jsonvalues import JSONObject, dumps, jsonable
from ...models import Run
from ..history import conversations
from ..state import account_keys

MAX_CONTEXT_CHARACTERS = 100_000


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Its fields are columns of `Run`."""

    account: str = ""
    about_type_id: int | None = None
    about_id: str = ""
    context: JSONObject | None = None

    @classmethod
    def read(cls, owner: Any, account: Any, about: Any, context: Any, thread: Any = None) -> Self:
        """Check the arguments of a start. A later turn of a thread keeps from the last turn what it does not name."""
        last = conversations.last_turn(thread, owner)
        scope = cls.of(last) if last else cls()
        if account is not None:
            scope = replace(scope, account=account_keys.read(account))
        elif last is None:
            scope = replace(scope, account=account_keys.of_user(owner))
        if about is not None:
            scope = replace(scope, **about_columns(about))
        return scope if context is None else replace(scope, context=_read_context(context))

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(**{field.name: getattr(run, field.name) for field in fields(cls)})

    def template_values(self, inputs: JSONObject) -> JSONObject:
        return inputs if self.context is None else {**inputs, "context": self.context}


def about_columns(about: Any) -> dict[str, Any]:
    if not isinstance(about, Model) or about.pk is None:
        raise InvalidRequest(f"A run can be about a saved model instance only, not {shorten(repr(about), 80)}.")
    return {"about_type_id": ContentType.objects.get_for_model(about).pk, "about_id": str(about.pk)}


def _read_context(context: Any) -> JSONObject | None:
    if context is None:
        return None
    try:
        values = jsonable(context)
    except ValueError as error:
        raise InvalidRequest(f"The context cannot be stored: {error}.") from None
    if not isinstance(values, dict):
        raise InvalidRequest("The context must be an object of names and values.")
    if len(dumps(values)) > MAX_CONTEXT_CHARACTERS:
        raise InvalidRequest(f"The context may hold at most {MAX_CONTEXT_CHARACTERS:,} characters.")
    return values
