"""The values that instructions see: the run's inputs, and the server's context.

Agents had inputs named "context" before runs had a context. Such an input still prints, but a customer or a model
writes it, so in a run with an account or a context it must not answer for `{{ context.org }}`.
"""

from typing import Any

from ...core.jsonvalues import JSONObject


class _Input:
    """An input that prints and loops as itself, while the names after a dot are looked up in the server's context."""

    server: JSONObject

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and not key.isdecimal():
            # After a KeyError, the template would try the input's methods, such as `title`.
            return self.server.get(key, "")
        return super().__getitem__(key)  # type: ignore[misc]


class _Text(_Input, str):
    pass


class _Items(_Input, list[Any]):
    pass


def template_values(
    inputs: JSONObject, input_schema: JSONObject | None, context: JSONObject | None, account: str
) -> JSONObject:
    if context is None and not account:
        return inputs
    is_declared = "context" in (input_schema or {}).get("properties", ())
    if context is not None and not (is_declared and "context" in inputs):
        return {**inputs, "context": context}
    given = inputs.get("context")
    has_no_names = not (given and isinstance(given, str | list | dict))
    if context is None and (has_no_names or (is_declared and isinstance(given, dict))):
        return inputs
    shown = _Items(given) if isinstance(given, list) else _Text(given or "")
    shown.server = context or {}
    return {**inputs, "context": shown}
