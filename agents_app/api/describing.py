"""Short ways to describe a route for the OpenAPI schema."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import (
    OpenApiExample,
    OpenApiParameter,
    OpenApiResponse,
    extend_schema,
    extend_schema_serializer,
)
from rest_framework import serializers

from . import outputs

Handler = TypeVar("Handler")
_ERRORS = {
    400: "The request is not valid.",
    401: "No login.",
    403: "A permission is missing.",
    404: "It does not exist, or you may not see it.",
    503: "The database is not available. See Retry-After.",
}
_WRITE_ERRORS = {
    409: "It contradicts what has already happened.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    429: "A limit is reached. See Retry-After.",
}
ID = OpenApiParameter("id", OpenApiTypes.UUID, "path")
PAGING = [
    OpenApiParameter("limit", {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}),
    OpenApiParameter("cursor", str, description="Follow `next` instead of building one."),
]
PREFER = OpenApiParameter(
    "Prefer", str, "header", description="`wait=N` waits up to N seconds, at most 120, for the run to end."
)


def route(
    summary: str,
    responses: dict[Any, Any],
    *parameters: Any,
    body: Any = None,
    example: Any = None,
    write: bool = False,
) -> Callable[[Handler], Handler]:
    errors = {**_ERRORS, **(_WRITE_ERRORS if write or body else {})}
    describe = extend_schema(
        summary=summary,
        description="",
        request=body,
        parameters=list(parameters),
        responses={**responses, **{status: OpenApiResponse(outputs.Error, text) for status, text in errors.items()}},
        examples=[OpenApiExample("Example", example, request_only=True)] if example else [],
    )

    def decorate(handler: Any) -> Any:
        # Set the schema class here, or drf-spectacular would use the host's DEFAULT_SCHEMA_CLASS.
        handler.kwargs = {**getattr(handler, "kwargs", {}), "schema": AutoSchema}
        return describe(handler)

    return decorate


@cache
def page_of(shape: Any) -> Any:
    fields = {"results": shape(many=True), "next": serializers.URLField(allow_null=True)}
    return extend_schema_serializer(many=False)(type(f"{shape.__name__}Page", (serializers.Serializer,), fields))
