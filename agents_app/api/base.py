"""The base of every API view.

It sets every DRF option itself, so that a host's DRF settings cannot open or break the API.
"""

import logging
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.db import InterfaceError, OperationalError, transaction
from django.http import Http404, HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.openapi import AutoSchema
from rest_framework import authentication, exceptions, metadata, negotiation, parsers, permissions, renderers, viewsets
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.views import exception_handler

from .. import access, limits
from ..core import jsonvalues
from ..core.errors import AgentsError, InvalidRequest, TooMany, shorten, suggest
from ..limits import MAX_BODY_BYTES, MAX_UPLOAD_BYTES
from ..models import Run
from ..runtime.tracing import identity
from .authenticating import TokenHeader
from .paging import Pages

logger = logging.getLogger(__name__)

# Django raises these for a refused or broken connection, a pool with none to spare, and a locked SQLite file.
DATABASE_DOWN = (OperationalError, InterfaceError)
_LONGEST_MESSAGE = 4000


class Unavailable(exceptions.APIException):
    status_code = 503
    default_code = "unavailable"
    default_detail = "The database is not available. Try again in a few seconds."
    wait = 5  # DRF sends it as Retry-After.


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
        try:
            return super().parse(stream, media_type, parser_context)
        except RequestDataTooBig:
            raise TooLarge from None
        except SuspiciousOperation as error:
            raise exceptions.ParseError(str(error)) from None


def _form_fields(request: Any) -> dict[str, Any]:
    """Convert a multipart body to the equivalent JSON body. Fields that hold objects arrive as JSON text."""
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


class _Negotiation(negotiation.DefaultContentNegotiation):
    """Answers with JSON, instead of a 406, when the route has nothing that the client accepts."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: str | None = None) -> Any:
        try:
            return super().select_renderer(request, renderers, format_suffix)
        except (exceptions.NotAcceptable, Http404):
            return renderers[0], renderers[0].media_type


class View(viewsets.ViewSet):
    permission_classes = [permissions.IsAuthenticated]
    renderer_classes = [renderers.JSONRenderer]
    parser_classes: Any = [JSONParser]
    content_negotiation_class: Any = _Negotiation
    metadata_class: Any = metadata.SimpleMetadata
    throttle_classes = ()
    versioning_class = None
    schema: Any = AutoSchema()
    loaded_by_pages: tuple[str, ...] = ()
    """The actions that our own pages load. There a session counts even beside a header that a login proxy added."""

    @classmethod
    def as_view(cls, *args: Any, **kwargs: Any) -> Any:
        # Opt out of ATOMIC_REQUESTS, because a new run must be committed before the request can wait for it.
        return transaction.non_atomic_requests(super().as_view(*args, **kwargs))

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        with identity.joining(request):
            return super().dispatch(request, *args, **kwargs)

    def get_authenticators(self) -> list[authentication.BaseAuthentication]:
        return [TokenHeader(), authentication.SessionAuthentication()]

    def get_exception_handler(self) -> Any:
        return _handle

    def check_throttles(self, request: Any) -> None:
        if request.method not in permissions.SAFE_METHODS:
            limits.count_write(request.user)

    def body(self, shape: Any) -> Any:
        multipart = self.request.content_type.startswith("multipart/")
        return _validated(shape, _form_fields(self.request) if multipart else self.request.data)

    def query(self, shape: Any, **instead: Any) -> Any:
        known = {*shape().fields, "limit", "cursor", "format"}
        if unknown := self.request.GET.keys() - known:
            name = unknown.pop()
            raise InvalidRequest(f'Unknown parameter "{shorten(name, 40)}". {suggest(name, known)}')
        return _validated(shape, {**{key: value for key, value in self.request.GET.items() if value}, **instead})

    def page(self, queryset: Any, shape: Any, ordering: str) -> Response:
        show = shape(context={"request": self.request}).to_representation
        return Response(Pages(ordering).read(queryset, self.request, show))


@csrf_exempt
@login_not_required
@transaction.non_atomic_requests
def unknown_route(request: HttpRequest) -> JsonResponse:
    hint = "See docs/." if request.path.endswith("/") else "Routes end with a slash."
    return JsonResponse({"error": {"code": "not_found", "message": f"There is no such route. {hint}"}}, status=404)


def _validated(shape: Any, data: Any) -> Any:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return serializer.validated_data


def _handle(error: Exception, context: Any) -> Response | None:
    """Convert an exception to the API's error body: {"error": {"code", "message"}}."""
    context["request"].accepted_renderer = renderers.JSONRenderer()
    context["request"].accepted_media_type = "application/json"
    if isinstance(error, AgentsError):
        headers = {"Retry-After": str(error.retry_after)} if isinstance(error, TooMany) else {}
        message = shorten(access.message_for(context["request"].user, error), _LONGEST_MESSAGE)
        return Response({"error": {"code": error.code, "message": message}}, limits.status_of(error), headers=headers)
    if isinstance(error, DATABASE_DOWN):
        logger.error("The API answered 503, because the database is not available.", exc_info=error)
        error = Unavailable()
    if isinstance(error, Http404 | Run.DoesNotExist):  # A run can be erased during the request.
        error = exceptions.NotFound()
    if isinstance(error, exceptions.UnsupportedMediaType):
        error.detail = exceptions.ErrorDetail("Send JSON, with the header Content-Type: application/json.")
    response = exception_handler(error, context)
    if response is not None and isinstance(error, exceptions.APIException):
        message = shorten(_message(error.detail), _LONGEST_MESSAGE)
        response.data = {"error": {"code": error.default_code, "message": message}}
    return response


def _message(detail: Any) -> str:
    if isinstance(detail, dict):
        return " ".join(
            _message(v) if key == api_settings.NON_FIELD_ERRORS_KEY else f"{shorten(str(key), 80)}: {_message(v)}"
            for key, v in detail.items()
        )
    return " ".join(map(_message, detail)) if isinstance(detail, list) else shorten(str(detail), 500)
