from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse
from whitenoise.middleware import WhiteNoiseMiddleware


class StaticFiles(WhiteNoiseMiddleware):  # type: ignore[misc]
    """Returns whole files under ASGI, where Django warns about WhiteNoise's synchronous streaming."""

    @staticmethod
    def serve(static_file: Any, request: HttpRequest) -> Any:
        response = WhiteNoiseMiddleware.serve(static_file, request)
        if not isinstance(request, ASGIRequest):
            return response
        whole = HttpResponse(b"".join(response), status=response.status_code, headers=dict(response.headers))
        if response.file_to_stream:
            response.file_to_stream.close()
        return whole
