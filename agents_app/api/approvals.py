"""The routes under approvals/."""

from typing import Any

from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from .. import access, runs
from . import inputs, outputs
from .base import View
from .describing import ID, PAGING, page_of, route


class Approvals(View):
    @route("List what waits for a person", {200: page_of(outputs.ApprovalDetail)}, inputs.ApprovalFilters, *PAGING)
    def list(self, request: Request) -> Response:
        found = self._visible().filter(decision="", **self.query(inputs.ApprovalFilters))
        return self.page(found, outputs.ApprovalDetail, "created_at")

    @route("Read an approval, and how it was decided", {200: outputs.ApprovalDetail}, ID)
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(outputs.ApprovalDetail(get_object_or_404(self._visible(), pk=pk)).data)

    @route("Decide", {200: outputs.ApprovalDetail}, ID, body=inputs.Decide, example={"decision": "approve"})
    def decide(self, request: Request, pk: str) -> Response:
        approval = get_object_or_404(self._visible(), pk=pk)
        access.require_decide(request.user, approval)
        decided = runs.decide(approval, **self.body(inputs.Decide), user=request.user)
        return Response(outputs.ApprovalDetail(decided).data)

    def _visible(self) -> Any:
        found = access.visible_approvals(self.request.user).select_related("call", "run__owner")
        return found.defer("run__pins", "run__instructions", "run__task", "run__inputs", "run__output")
