"""The routes under mcp-calls/."""

from typing import Any

from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from .. import access
from . import inputs, outputs
from .base import View
from .describing import ID, PAGING, page_of, route


class ServedCalls(View):
    @route("List the tool calls that came in at /mcp", {200: page_of(outputs.MCPCall)}, inputs.MCPCallFilters, *PAGING)
    def list(self, request: Request) -> Response:
        return self.page(self._visible().filter(**self.query(inputs.MCPCallFilters)), outputs.MCPCall, "-created_at")

    @route("Read a tool call that came in at /mcp", {200: outputs.MCPCall}, ID)
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(outputs.MCPCall(get_object_or_404(self._visible(), pk=pk)).data)

    def _visible(self) -> Any:
        return access.visible_served_calls(self.request.user).select_related("owner")
