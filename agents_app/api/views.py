from typing import Any

import django_filters
from django.db.models import Prefetch
from django.http import HttpResponse
from rest_framework import exceptions, renderers, serializers
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from .. import access, runs
from ..models import AgentDefinition, Attachment, DelegationBackend, Run, ToolDefinition
from ..runtime import definitions, presence
from . import events
from . import serializers as shapes
from .base import JSONParser, UploadParser, View, form_fields


class _RunFilter(django_filters.FilterSet):  # type: ignore[misc]
    agent = django_filters.CharFilter()
    status = django_filters.ChoiceFilter(choices=Run.Status.choices)
    parent = django_filters.UUIDFilter()
    thread = django_filters.CharFilter()
    root = django_filters.UUIDFilter()


def _validated(shape: Any, request: Request) -> Any:
    serializer = shape(data=form_fields(request) if request.content_type.startswith("multipart/") else request.data)
    serializer.is_valid(raise_exception=True)
    return serializer.validated_data


class Runs(View):
    parser_classes = [JSONParser, UploadParser]

    def list(self, request: Request) -> Response:
        filters = _RunFilter(request.query_params, access.visible_runs(request.user).defer("pins", "instructions"))
        if not filters.is_valid():
            raise exceptions.ValidationError({name: list(errors) for name, errors in filters.errors.items()})
        return self.page(filters.qs, shapes.RunOutput, "-created_at")

    def create(self, request: Request) -> Response:
        self.require(request.user.has_perm(access.START), access.START)
        data = _validated(shapes.StartInput, request)
        data["files"] = request.FILES.getlist("files")
        run = runs.start(**data, user=request.user, idempotency_key=request.headers.get("Idempotency-Key"))
        return self._show(run, status=202)

    def retrieve(self, request: Request, pk: str) -> Response:
        return self._show(self._run(pk))

    @action(detail=True)
    def steps(self, request: Request, pk: str) -> Response:
        children = Prefetch("tool_calls__child_run", Run.objects.only("parent_call"))
        steps = self._run(pk).steps.select_related("model_call", "observation").prefetch_related(children)
        return self.page(steps, shapes.StepOutput, "number")

    @action(detail=True, renderer_classes=[renderers.JSONRenderer, events.EventStreamRenderer])
    def events(self, request: Request, pk: str) -> Any:
        root_id = self._run(pk).root_id
        cursor = request.headers.get("Last-Event-ID") or request.query_params.get("after") or "0"
        try:
            after = serializers.IntegerField(min_value=0, max_value=2**31 - 1).run_validation(cursor)
        except exceptions.ValidationError as error:
            raise exceptions.ValidationError({"after": error.detail}) from None
        if isinstance(request.accepted_renderer, events.EventStreamRenderer):
            return events.stream(request._request, root_id, after)
        found = events.events_after(root_id, after)
        more = len(found) == events.BATCH
        following = replace_query_param(request.build_absolute_uri(), "after", found[-1].number) if more else None
        return Response({"results": shapes.EventOutput(found, many=True).data, "next": following})

    @action(detail=True, url_path="files/(?P<file_id>[^/]+)", url_name="file")
    def file(self, request: Request, pk: str, file_id: str) -> Any:
        found = get_object_or_404(Attachment.objects.filter(run__root=self._run(pk).root_id), pk=file_id)
        headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "private, no-cache"}
        try:
            with found.file.open("rb") as file:
                return HttpResponse(file.read(), content_type=found.media_type, headers=headers)
        except FileNotFoundError:
            raise exceptions.NotFound("The file is no longer in storage.") from None

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force or self.action == "file")

    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        run = self._run(pk)
        self.require(access.can_steer(request.user, run), access.STEER_ALL)
        return self._show(runs.cancel(run))

    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: str) -> Response:
        run = self._run(pk)
        self.require(request.user.has_perm(access.START), access.START)
        self.require(access.can_steer(request.user, run), access.STEER_ALL)
        data = _validated(shapes.ResumeInput, request)
        # Otherwise anyone who may start a run could lift the limits that its agent was given.
        self.require(data["budget"] is None or request.user.has_perm(access.STEER_ALL), access.STEER_ALL)
        return self._show(runs.resume(run, **data), status=202)

    def _run(self, pk: str) -> Run:
        return get_object_or_404(access.visible_runs(self.request.user), pk=pk)

    def _show(self, run: Run, status: int = 200) -> Response:
        data = shapes.RunOutput(run, context={"request": self.request}).data
        return Response({**data, "notice": presence.notice(run) or None}, status=status)


class Approvals(View):
    def list(self, request: Request) -> Response:
        return self.page(self._visible().filter(decision=""), shapes.ApprovalOutput, "created_at")

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(shapes.ApprovalOutput(get_object_or_404(self._visible(), pk=pk)).data)

    def decide(self, request: Request, pk: str) -> Response:
        approval = get_object_or_404(self._visible(), pk=pk)
        self.require(access.can_decide(request.user, approval), access.DECIDE)
        decided = runs.decide(approval, **_validated(shapes.DecisionInput, request), user=request.user)
        return Response(shapes.ApprovalOutput(decided).data)

    def _visible(self) -> Any:
        return access.visible_approvals(self.request.user).select_related("call")


class _Definitions(View):
    lookup_value_regex = "[A-Za-z0-9_-]+"
    model: Any
    shape: Any
    also_for: tuple[str, ...] = ()

    def list(self, request: Request) -> Response:
        return self.page(self._rows(), self.shape, "name")

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(self.shape(get_object_or_404(self._rows(), name=pk)).data)

    def _rows(self) -> Any:
        needed = (*self.also_for, f"agents_app.view_{self.model._meta.model_name}")
        self.require(any(map(self.request.user.has_perm, needed)), " or ".join(needed))
        definitions.mirror_python()
        return self.model.objects.select_related(*[f.name for f in self.model._meta.fields if f.is_relation])


class Agents(_Definitions):
    model, shape, also_for = AgentDefinition, shapes.AgentOutput, (access.START,)


class Tools(_Definitions):
    model, shape = ToolDefinition, shapes.ToolOutput


class Backends(_Definitions):
    model, shape = DelegationBackend, shapes.BackendOutput
