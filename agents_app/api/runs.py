"""The routes under runs/ and threads/."""

import re
from typing import Any

from django.db.models import Exists, OuterRef, Prefetch
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse
from rest_framework import renderers
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from .. import access, asgi, finding, runs
from ..core.files import kinds
from ..models import Run
from ..runtime.control import wait
from ..runtime.history import attachments, conversations, rebuild_request
from . import events, files, inputs, outputs
from .base import JSONParser, UploadParser, View
from .describing import ID, PAGING, PREFER, page_of, route

MAX_WAIT_SECONDS = 120
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,9})', re.IGNORECASE)
_STARTED = {202: outputs.RunDetail, 200: OpenApiResponse(outputs.RunDetail, "With Prefer, the run has ended.")}


class Runs(View):
    parser_classes = [JSONParser, UploadParser]
    loaded_by_pages = ("events", "file")

    @route("List runs, newest first", {200: page_of(outputs.RunSummary)}, inputs.RunFilters, *PAGING)
    def list(self, request: Request) -> Response:
        filters = self.query(inputs.RunFilters)
        about_one = filters.keys() & {"trial", "root", "parent"}
        found = (access.visible_runs if about_one else access.listed_runs)(request.user)
        if shadow := filters.pop("shadow", ""):
            found = access.visible_runs(request.user) if shadow == Run.Shadow.AUDIT else found
            found = found.filter(shadow="" if shadow == "none" else shadow)
        named = {name: filters.pop(name, "") for name in ("model", "account")}
        found = finding.narrow(found, error_code=filters.pop("error", ""), **named)
        if feedback := filters.pop("feedback", ""):
            found = finding.with_feedback(found, feedback, access.visible_feedback(request.user))
        found = finding.search(found, filters.pop("search", "")).filter(**filters)
        found = found.select_related("owner").defer("pins", "instructions")
        return self.page(found, outputs.RunSummary, "-created_at")

    @route(
        "Start a run",
        _STARTED,
        PREFER,
        OpenApiParameter("Idempotency-Key", str, "header", description="A repeat returns the same run."),
        body={"application/json": inputs.Start, "multipart/form-data": inputs.StartWithFiles},
        example={"agent": "shop_support", "task": "Where is order 7?"},
    )
    def create(self, request: Request) -> Response:
        access.require_start(request.user)
        data = self.body(inputs.Start)
        access.require_run(request.user, data["agent"], data["backend"])
        data["files"] = request.FILES.getlist("files")
        key = request.headers.get("Idempotency-Key")
        return self._show(runs.start(**data, user=request.user, idempotency_key=key), 202)

    @route("Read a run", {200: outputs.RunDetail}, ID, PREFER)
    def retrieve(self, request: Request, pk: str) -> Response:
        return self._show(self._run(pk))

    @route("Read a run's history, oldest first", {200: page_of(outputs.StepDetail)}, ID, *PAGING)
    @action(detail=True)
    def steps(self, request: Request, pk: str) -> Response:
        children = Prefetch("tool_calls__child_run", Run.objects.only("parent_call"))
        steps = self._run(pk).steps.select_related("model_call", "observation").prefetch_related(children)
        return self.page(steps, outputs.StepDetail, "number")

    @route("Read the request behind a step", {200: outputs.SentRequest}, ID, OpenApiParameter("number", int, "path"))
    @action(detail=True, url_path="steps/(?P<number>[0-9]{1,9})/request", url_name="request")
    def sent(self, request: Request, pk: str, number: str) -> Response:
        return Response(outputs.SentRequest(rebuild_request.rebuild(self._run(pk), int(number))).data)

    @route(
        "Follow the events of a run's tree",
        {
            (200, "application/json"): page_of(outputs.TreeEvent),
            (200, "text/event-stream"): OpenApiTypes.STR,
            204: OpenApiResponse(description="For a stream: the tree has ended, and nothing is left."),
        },
        ID,
        inputs.EventQuery,
        OpenApiParameter("Last-Event-ID", int, "header", description="Wins over `after`."),
    )
    @action(detail=True, renderer_classes=[renderers.JSONRenderer, events.EventStreamRenderer])
    def events(self, request: Request, pk: str) -> Any:
        root_id, resumed = self._run(pk).root_id, request.headers.get("Last-Event-ID")
        query = self.query(inputs.EventQuery, **({"after": resumed} if resumed else {}))
        if isinstance(request.accepted_renderer, events.EventStreamRenderer):
            return events.stream(request._request, root_id, query["after"], with_text=query["text"])
        found = events.events_after(root_id, query["after"])
        more = len(found) == events.BATCH
        following = replace_query_param(request.build_absolute_uri(), "after", found[-1].number) if more else None
        return Response({"results": outputs.TreeEvent(found, many=True).data, "next": following})

    @route(
        "Download an attached file",
        {(200, "image/*", "audio/*", "text/*", "application/pdf", *kinds.DATA, kinds.UNKNOWN): OpenApiTypes.BINARY},
        ID,
        inputs.FileQuery,
        OpenApiParameter("attachment", OpenApiTypes.UUID, "path"),
    )
    @action(detail=True, url_path="files/(?P<attachment>[^/]+)", url_name="file")
    def file(self, request: Request, pk: str, attachment: str) -> Any:
        found = get_object_or_404(attachments.available_to(self._run(pk)), pk=attachment)
        return files.response(found, resized=self.query(inputs.FileQuery)["resized"])

    @route("Cancel a run and its descendants", {200: outputs.RunDetail}, ID, write=True)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        run = self._run(pk)
        access.require_steer(request.user, run)
        return self._show(runs.cancel(run))

    @route("Resume a failed run", _STARTED, ID, PREFER, body=inputs.Resume, example={"note": "The key is mended."})
    @action(detail=True, methods=["post"], parser_classes=[JSONParser])
    def resume(self, request: Request, pk: str) -> Response:
        run = self._run(pk)
        access.require_resume(request.user, run)
        data = self.body(inputs.Resume)
        # Changing the budget needs a permission, or any owner could lift the agent's limits.
        if data["budget"] is not None:
            access.require(request.user, access.STEER_ALL)
        return self._show(runs.resume(run, **data), 202)

    @route("Start a run from one of this run's steps", _STARTED, ID, PREFER, body=inputs.Branch, example={"step": 2})
    @action(detail=True, methods=["post"], parser_classes=[JSONParser])
    def branch(self, request: Request, pk: str) -> Response:
        run = self._run(pk)
        access.require_again(request.user, run)
        data = self.body(inputs.Branch)
        access.require_run(request.user, run.agent, data["backend"])
        return self._show(runs.branch(run, **data, user=request.user), 202)

    @route(
        "Rate a run. It replaces your earlier feedback",
        {200: outputs.Rating},
        ID,
        body=inputs.Rate,
        example={"score": -1, "note": "The order had shipped.", "correction": "It arrives on Monday."},
    )
    @action(detail=True, methods=["post"], parser_classes=[JSONParser])
    def feedback(self, request: Request, pk: str) -> Response:
        return Response(outputs.Rating(runs.rate(self._run(pk), **self.body(inputs.Rate), user=request.user)).data)

    def _run(self, pk: str) -> Run:
        return get_object_or_404(access.visible_runs(self.request.user), pk=pk)

    def _show(self, run: Run, status: int = 200) -> Response:
        headers = {}
        if asked := _WAIT.search(self.request.headers.get("Prefer", "")):
            seconds = min(int(asked[1]), MAX_WAIT_SECONDS)
            status = status if wait.wait_for(run, seconds, asgi.hung_up(self.request)) else 200
            headers["Preference-Applied"] = f"wait={seconds}"
        return Response(outputs.RunDetail(run, context={"request": self.request}).data, status, headers=headers)


class Threads(View):
    lookup_value_regex = conversations.THREAD_ID

    @route("List conversations, latest first", {200: page_of(outputs.Thread)}, inputs.ThreadFilters, *PAGING)
    def list(self, request: Request) -> Response:
        return self.page(self._latest().filter(**self.query(inputs.ThreadFilters)), outputs.Thread, "-created_at")

    @route("Read a conversation. Its runs are at runs/?thread=", {200: outputs.Thread})
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(outputs.Thread(get_object_or_404(self._latest(), thread=pk)).data)

    def _latest(self) -> Any:
        later = Run.objects.filter(thread=OuterRef("thread"), turn__gt=OuterRef("turn"))
        latest = access.visible_runs(self.request.user).filter(~Exists(later), turn__gt=0)
        return latest.select_related("owner").only(
            "thread", "agent", "turn", "status", "created_at", "customer", "owner"
        )
