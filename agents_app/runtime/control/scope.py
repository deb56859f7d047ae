"""Whom a run is for and what it is about. The server chooses both, and children, branches and trials inherit them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from django.db.models import Model

from ...core.declared.kinds import DeclaredTool
from ...core.errors import InvalidRequest, ToolError
from ...core.jsonvalues import JSONObject, dumps
from ...core.spec import AgentSpec
from ...core.tools.plain import UnusableResult, plain
from ...definitions import lookup
from ...definitions.compile import agent_class
from ...models import Run, ToolDefinition
from ...models import about as about_keys
from ..history import conversations
from ..state import account_keys

MAX_CONTEXT_CHARACTERS = 100_000


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Its fields are columns of `Run`."""

    account: str = ""
    as_member: bool = False
    about_type_id: int | None = None
    about_id: str = ""
    context: JSONObject | None = None
    customer: str = ""

    @classmethod
    def read(cls, owner: Any, account: Any, about: Any, context: Any, thread: Any = None, customer: str = "") -> Self:
        """Check the arguments of a start. A later turn of a thread keeps from the last turn what it does not name."""
        last = conversations.last_turn(thread, owner, customer)
        scope = cls.of(last) if last else cls(customer=customer)
        if account is not None:
            key = account_keys.read(account)
            scope = replace(scope, account=key, as_member=scope.as_member or account_keys.is_member(owner, key))
        elif last is None:
            key = account_keys.of_user(owner)
            scope = replace(scope, account=key, as_member=bool(key))
        elif owner:
            account_keys.require_not_left(owner, last)
        if about is not None:
            scope = replace(scope, **about_columns(about))
        return scope if context is None else replace(scope, context=_read_context(context))

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(**{field.name: getattr(run, field.name) for field in fields(cls)})

    @classmethod
    def of_copy(cls, origin: Run) -> Self:
        """Return the scope of a branch or a trial's run, which is no part of a customer's chat."""
        return replace(cls.of(origin), customer="")

    @classmethod
    def of_branch(cls, origin: Run, owner: Any) -> Self:
        is_kept = origin.as_member and origin.owner_id == getattr(owner, "pk", None)
        return replace(cls.of_copy(origin), as_member=is_kept or account_keys.is_member(owner, origin.account))

    def check_serves(self, specs: Iterable[AgentSpec]) -> None:
        """Refuse a start whose context lacks a value that a tool of these agents takes from it."""
        tools = (tool for spec in specs for tool in agent_class(spec).tools if isinstance(tool, DeclaredTool))
        for tool in tools:
            try:
                tool.from_context(self.context or {})
            except ToolError as error:
                if lookup.is_active(ToolDefinition, tool.name):
                    raise InvalidRequest(error.message, code=error.code) from None


def about_columns(instance: Any) -> dict[str, Any]:
    if isinstance(instance, Model) and (instance.pk is None or instance._state.adding):
        raise InvalidRequest(f"A run can be about a saved instance only. Save this {instance._meta.object_name} first.")
    columns = about_keys.columns(instance)
    if len(columns["about_id"]) > about_keys.LONGEST_KEY:
        raise InvalidRequest(f"A run cannot be about a row whose key has over {about_keys.LONGEST_KEY} characters.")
    return columns


def _read_context(context: Any) -> JSONObject | None:
    if context is None:
        return None
    try:
        # `jsonable` would turn a model instance into its name, which a tool could then take for a tenant's id.
        values = plain(context)
    except (UnusableResult, ValueError):
        raise InvalidRequest(
            "The context must be plain data, such as text, numbers, lists and dicts. For a model instance, give its pk."
        ) from None
    if not isinstance(values, dict):
        raise InvalidRequest("The context must be an object of names and values.")
    if len(dumps(values)) > MAX_CONTEXT_CHARACTERS:
        raise InvalidRequest(f"The context may hold at most {MAX_CONTEXT_CHARACTERS:,} characters.")
    return values
