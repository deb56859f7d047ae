"""Decides where in an HTTP request each parameter goes."""

from ..errors import ConfigurationError
from .connections import check_header_name
from .parameters import Parameter, Place
from .placeholders import path_placeholders

# These frame the request, carry its credentials, or let the service drop a repeat. A model may choose none of them.
RESERVED_HEADERS = frozenset(
    {"authorization", "connection", "content-length", "content-type", "cookie", "host", "idempotency-key"}
    | {"proxy-authorization", "transfer-encoding"}
)


def placed(method: str, path: str, parameters: list[Parameter]) -> list[Parameter]:
    """Return the parameters, each with its place filled in."""
    slots = path_placeholders(path)
    has_body = method in ("POST", "PUT", "PATCH")
    whole = next((each for each in parameters if each.name == "body" and not each.place), None)
    has_whole = whole is not None or any(each.sent_as == [] for each in parameters)

    def with_place(parameter: Parameter) -> Parameter:
        if parameter.place:
            return parameter
        if parameter.name in slots:
            return parameter.model_copy(update={"place": "path"})
        if parameter.sent_as == [] or (has_body and parameter is whole):
            return parameter.model_copy(update={"place": "body", "sent_as": parameter.sent_as or []})
        place: Place = "body" if has_body and not has_whole else "query"
        return parameter.model_copy(update={"place": place})

    return list(map(with_place, parameters))


def check_placement(path: str, parameters: list[Parameter]) -> None:
    """Raise ConfigurationError unless each of the placed parameters has a spot of its own in the request."""
    slots = path_placeholders(path)
    spots: dict[tuple[str, ...], str] = {}
    for parameter in parameters:
        name, place, keys = parameter.name, str(parameter.place), parameter.sent_keys
        if name in slots and (place != "path" or parameter.sent_as):
            raise ConfigurationError(f'"{name}" fills {{{name}}} in the path. Remove its "in" and "sent_as"')
        if place == "path" and name not in slots:
            raise ConfigurationError(f'"{name}" has in = "path", but the path has no {{{name}}}')
        if place != "body" and len(keys) != 1:
            raise ConfigurationError(f'"{name}" goes in the {place}, where sent_as must be one name')
        if place in ("header", "cookie"):
            _check_header(name, place, keys[0])
        spot = (place, *([keys[0].lower()] if place == "header" else keys))
        for other, owner in spots.items():
            if spot[: len(other)] == other[: len(spot)]:
                raise ConfigurationError(f'"{owner}" and "{name}" would overwrite each other in the {place}')
        spots[spot] = name


def _check_header(name: str, place: str, sent_as: str) -> None:
    try:
        check_header_name(sent_as)
    except ValueError:
        raise ConfigurationError(f'"{sent_as}" is not a valid name for a {place}. Give "{name}" a sent_as') from None
    if place == "header" and sent_as.lower() in RESERVED_HEADERS:
        raise ConfigurationError(f"a model may not choose the header {sent_as}. Set it in headers, or in auth")
