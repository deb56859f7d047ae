"""What every API view shares. It is all stated here, so a host's DRF settings neither open nor break the API."""

from typing import Any

from django.apps import apps
from django.core.exceptions import RequestDataTooBig
from django.http import Http404
from rest_framework import authentication, exceptions, pagination, parsers, permissions, renderers, viewsets
from rest_framework.response import Response
from rest_framework.views import exception_handler, set_rollback

from ..core import jsonvalues
from ..core.errors import AgentsError, Conflict

MAX_BODY_BYTES = 2_500_000
MAX_UPLOAD_BYTES = 50_000_000


class TooLarge(exceptions.APIException):
    status_code = 413
    default_code = "too_large"
    default_detail = f"The body may hold at most {MAX_BODY_BYTES:,} bytes."


def read_body(request: Any) -> bytes:
    if int(request.META.get("CONTENT_LENGTH") or 0) > MAX_BODY_BYTES:
        raise TooLarge
    try:
        return bytes(request._request.body)
    except RequestDataTooBig:
        raise TooLarge from None


class JSONParser(parsers.BaseParser):
    media_type = "application/json"

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        try:
            return jsonvalues.loads(read_body(parser_context["request"]).decode("utf-8-sig"))
        except ValueError as error:
            raise exceptions.ParseError(f"The body is not valid JSON: {error}.") from None


class UploadParser(parsers.MultiPartParser):
    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        if int(parser_context["request"].META.get("CONTENT_LENGTH") or 0) > MAX_UPLOAD_BYTES:
            raise TooLarge(f"An upload may hold at most {MAX_UPLOAD_BYTES:,} bytes.")
        return super().parse(stream, media_type, parser_context)


def form_fields(request: Any) -> dict[str, Any]:
    """A multipart body as the JSON that it stands for. Objects are written as JSON text."""
    fields: dict[str, Any] = {
        name: value for name, value in request.data.items() if name != "files" or isinstance(value, str)
    }
    for name in ("inputs", "budget", "backend"):
        if isinstance(text := fields.get(name), str) and text.startswith("{"):
            try:
                fields[name] = jsonvalues.loads(text)
            except ValueError as error:
                raise exceptions.ParseError(f"{name} is not valid JSON: {error}.") from None
    return fields


class Pages(pagination.CursorPagination):
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def __init__(self, ordering: str) -> None:
        self.ordering = ordering

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.get_next_link()})


class View(viewsets.ViewSet):
    permission_classes = [permissions.IsAuthenticated]
    renderer_classes = [renderers.JSONRenderer]
    parser_classes: Any = [JSONParser]
    versioning_class = None

    def get_authenticators(self) -> list[authentication.BaseAuthentication]:
        session = authentication.SessionAuthentication()
        return (
            [authentication.TokenAuthentication(), session]
            if apps.is_installed("rest_framework.authtoken")
            else [session]
        )

    def get_exception_handler(self) -> Any:
        return _handle

    def page(self, queryset: Any, serializer: Any, ordering: str) -> Response:
        pages = Pages(ordering)
        found: Any = pages.paginate_queryset(queryset, self.request)
        return pages.get_paginated_response(serializer(found, many=True, context={"request": self.request}).data)

    def require(self, allowed: bool, permission: str) -> None:
        if not allowed:
            raise exceptions.PermissionDenied(f"This needs the permission {permission}.")


def _handle(error: Exception, context: Any) -> Response | None:
    """Every error has one shape: {"error": {"code", "message"}}."""
    if isinstance(error, AgentsError):
        set_rollback()
        status = 409 if isinstance(error, Conflict) else 404 if error.code == "unknown_thread" else 400
        return Response({"error": vars(error.failure)}, status=status)
    if isinstance(error, Http404):
        error = exceptions.NotFound()
    if isinstance(error, exceptions.UnsupportedMediaType):
        error.detail = exceptions.ErrorDetail("Send JSON, with the header Content-Type: application/json.")
    response = exception_handler(error, context)
    if response is not None and isinstance(error, exceptions.APIException):
        response.data = {"error": {"code": error.default_code, "message": _message(error.detail)}}
    return response


def _message(detail: Any) -> str:
    if isinstance(detail, dict):
        return " ".join(
            _message(v) if key == "non_field_errors" else f"{key}: {_message(v)}" for key, v in detail.items()
        )
    return " ".join(map(_message, detail)) if isinstance(detail, list) else str(detail)
